/* The one source file of the BPF object, and the programs behind every uprobe.
 *
 * All probes of a session run on_entry, and all return probes on_return. on_entry looks up which site has
 * fired (see maps.h), and passes the hit on by the site's role:
 *
 *     malloc, free and their kin        heap.bpf.h
 *     declared pools, mmap and munmap   pools.bpf.h
 *     devices' pools and contexts       devices.bpf.h
 *     calls that may touch probed code  mapping_calls.bpf.h
 *     fork, exec, dlopen, abort, ...    init.bpf.h
 *
 * The other files that are included here bring programs of their own, on tracepoints, perf events and
 * iterators. state.bpf.h has the terms. */
#include "crash.bpf.h"
#include "devices.bpf.h"
#include "event_users.bpf.h"
#include "growth.bpf.h"
#include "heap.bpf.h"
#include "init.bpf.h"
#include "listing.bpf.h"
#include "mapping_calls.bpf.h"
#include "out_of_memory.bpf.h"
#include "pause.bpf.h"
#include "pools.bpf.h"
#include "process.bpf.h"
#include "resources.bpf.h"
#include "sentinel.bpf.h"
#include "signal_log.bpf.h"

#define MAX_BUCKET_LENGTH 32

char LICENSE[] SEC("license") = "GPL";

/* Finds the site among those that share a bucket. The kernel's own record of the running probe has its offset
 * in the file, which tells them apart. Returns 0 if none matches. */
static __noinline __u16 search_bucket(const struct hw_site_table *table, __u16 id, __u16 batch)
{
    struct task_struct *task = current_task();
    struct uprobe_dispatch_data *dispatch = (void *)INNER_FIELD(task, utask, vaddr);
    __u32 offset = BPF_CORE_READ(dispatch, tu, offset);
    for (int i = 0; i < MAX_BUCKET_LENGTH && id; i++) {
        const struct hw_site *site = &table->sites[id];
        if (site->offset == offset && site->batch == batch)
            return id;
        id = site->next;
    }
    return 0;
}

static __always_inline __u64 register_value(const struct thread *thread, __u8 number)
{
    return arch_kept_register(thread->registers, number);
}

/* Whether a call's result can be read at this site. */
static __always_inline bool is_exit(const volatile struct hw_site *site)
{
    return site->role == HW_ROLE_EXIT || site->flags & HW_SITE_HAS_RESULT;
}

/* Handles the result of the call that was entered with the stack pointer `sp`, if that is pending. */
static __always_inline void leave_call(struct hit *hit, __u64 sp, __u64 result)
{
    struct thread *thread = hit->thread;
    drop_calls_below(thread, sp);
    __u32 top = innermost_index(thread);
    if (!thread->pending || thread->slots[top].sp != sp)
        return;
    const struct call *call = &thread->calls[top];
    pop_call(thread);
    if (hw_role_allocates(call->role))
        leave_heap_call(hit, call, result);
    else
        leave_cold_call(hit, call, sp, result);
}

/* Adds up ever wider groups of bits, side by side. A loop would cost the verifier a state for each bit. */
static __always_inline __u64 count_set_bits(__u64 low_32_bits)
{
    __u64 pairs = low_32_bits - ((low_32_bits >> 1) & 0x55555555);
    __u64 nibbles = (pairs & 0x33333333) + ((pairs >> 2) & 0x33333333);
    __u64 bytes = (nibbles + (nibbles >> 4)) & 0x0f0f0f0f;
    return ((bytes * 0x01010101) >> 24) & 31;
}

/* The binary logarithm of an alignment argument, in its place among a record's flags. It is 0 unless the
 * argument is a power of two below 4 GiB. */
static __always_inline __u16 alignment_flags(__u64 alignment)
{
    bool has_several_bits = alignment & (alignment - 1);
    if (has_several_bits || alignment >> 32)
        return 0;
    __u64 bits_below = alignment - (alignment != 0);
    return count_set_bits(bits_below) << HW_ALIGNMENT_SHIFT;
}

/* The size that a call asks for. For calloc that is a product. A mapping counts only if it can be written. */
static __always_inline __u64 read_size(const struct thread *thread, const struct hw_site *site)
{
    __u64 size = register_value(thread, site->size);
    if (site->count == HW_NO_REGISTER)
        return size;
    __u64 factor = register_value(thread, site->count);
    if (site->flags & HW_SITE_MAPPING)
        factor = (factor & PROT_WRITE) != 0;
    return size * factor;
}

/* Reads the top of the stack into the walk's window, and takes from it what the call has put there. The site
 * may lie a few instructions into the function:
 *
 *     entry->sp                    the return address
 *     entry->sp - site->saved_fp   the caller's frame pointer, if it has been pushed; the window starts here
 */
static __always_inline void read_top_of_stack(struct entry *entry, struct thread *thread)
{
    const struct hw_site *site = &entry->site;
    thread->walk.top = stack_top(current_task(), entry->sp);
    if (!hw_walk_fill(&thread->walk, entry->sp - site->saved_fp))
        return;
    if (site->flags & HW_SITE_MID_FUNCTION || HW_HAS_LINK_REGISTER)
        return;
    if (site->saved_fp)
        entry->fp = hw_window_word(&thread->walk, 0);
    if (site->saved_fp < thread->walk.window_size)
        entry->return_address = hw_window_word(&thread->walk, site->saved_fp);
}

/* Fills in the entry, whose site and pointer are set already. */
static __always_inline void read_entry(struct entry *entry, struct thread *thread,
                                       const struct pt_regs *registers)
{
    const struct hw_site *site = &entry->site;
    entry->ip = arch_ip(registers) - site->into_function;
    entry->sp = arch_sp(registers) + site->frame_size;
    entry->fp = arch_fp(registers);
    entry->size = read_size(thread, site);
    entry->link = arch_link(registers);
    entry->return_address = site->flags & HW_SITE_MID_FUNCTION ? 0 : entry->link;
    entry->record_flags = alignment_flags(register_value(thread, site->alignment));
    if (site->role == HW_ROLE_FREE) {
        if (thread->handed_over == entry->pointer)
            entry->record_flags |= HW_HANDED_OVER;
        thread->handed_over = 0;
    }
    read_top_of_stack(entry, thread);
}

/* The id of the site that has fired, or 0 for a hit that is to be ignored. */
static __always_inline __u16 find_site(const struct hw_site_table *table, struct thread *thread,
                                       struct pt_regs *registers)
{
    __u16 batch = batch_of(registers);
    __u16 id = table->buckets[hw_site_bucket(batch, arch_ip(registers))];
    if (table->sites[id].next)
        id = search_bucket(table, id, batch);
    if (!id)
        return 0;
    /* A file that two overlay mounts share is probed twice, so one trap fires two sites. The first counts. */
    bool is_second_site = thread->last_hit_ip == arch_ip(registers) && thread->last_hit_site != id;
    if (is_second_site)
        return 0;
    thread->last_hit_ip = arch_ip(registers);
    thread->last_hit_site = id;
    return id;
}

/* At the first hit after an exec, userspace must learn the new program's code. The loader's probe sees to
 * that by itself. */
static __always_inline void sync_after_exec(struct hit *hit, const struct hw_site *site)
{
    hit->process->needs_sync = 0;
    if (site->role != HW_ROLE_LOADER) {
        note_new_code(hit, begin_record(hit, HW_SYNC));
        send_rare_record(hit);
    }
}

/* A thread that ends passes the blocks in its cache to free once more. */
static __always_inline bool is_freed_again(const struct entry *entry)
{
    bool frees_chunk = entry->site.role == HW_ROLE_FREE && entry->site.flags & HW_SITE_CHUNKS;
    return frees_chunk && !(entry->record_flags & HW_HANDED_OVER) && entry->note & HW_NOTE_COPIED;
}

/* That is the last chance to compare such a block with the copy from its first free. */
static __always_inline void compare_before_second_free(struct hit *hit, struct entry *entry)
{
    hit->thread->compares_chunk = true;
    want_spare_bytes(hit->thread, 0);
    compare_with_copy(HANDLE(hit->thread), HANDLE(hit->process), entry->pointer, HW_NOTE_SIZE, 0);
    entry->note = read_note(hit, entry->pointer);
}

/* A stray write most often follows right after the free. The link that it spoils may leave the block in ways
 * that no probe sees, as by calloc or when tcmalloc trims a list, so the thread's next call looks at it. */
static __always_inline void check_last_freed_block(struct hit *hit, const struct entry *entry)
{
    struct thread *thread = hit->thread;
    struct hw_process *process = hit->process;
    if (entry->site.flags & HW_SITE_CHUNKS)
        return;
    if (thread->last_call_role == HW_ROLE_FREE)
        check_link_of_free_block(HANDLE(thread), HANDLE(process), thread->last_call.pointer, HW_JUST_FREED);
    /* A thread that has ended makes no next call, so any other does this for it. */
    __u64 unchecked = process->unchecked_free;
    if (unchecked) {
        process->unchecked_free = 0;
        check_link_of_free_block(HANDLE(thread), HANDLE(process), unchecked, HW_JUST_FREED);
    }
}

/* Handles the entry of a call whose stack is needed. */
static __always_inline void enter_call(struct hit *hit, const struct hw_site *site, __u16 id,
                                       const struct pt_regs *registers)
{
    struct thread *thread = hit->thread;
    struct entry *entry = &thread->entry;
    /* At a site that is an exit too, that register has the result and no argument. */
    entry->pointer = site->flags & HW_SITE_HAS_RESULT ? 0 : register_value(thread, site->pointer);
    bool is_first_cuda_use =
        site->flags & HW_SITE_CUDA && !(hit->process->calls_seen & (1U << HW_ROLE_CUDA_USE));
    /* A free of NULL does nothing, but cudaFree(NULL) is the usual way to start CUDA. */
    if (site->role == HW_ROLE_FREE && !entry->pointer && !is_first_cuda_use)
        return;
    entry->site = *site;
    entry->site_id = id;
    read_entry(entry, thread, registers);
    entry->epoch = hit->process->epoch;

    bool is_heap_call = hw_role_is_of_heap(entry->site.role);
    bool is_pool_call = entry->site.role >= HW_ROLE_POOL_ALLOC;
    if (is_pool_call && !is_wanted_pool_call(entry))
        return;
    bool may_continue_call = !is_pool_call && !(entry->site.flags & HW_SITE_MID_FUNCTION);
    bool jumped = may_continue_call && continues_call(thread, entry);
    if (is_heap_call && repeats_release(thread, entry))
        return;
    if (is_heap_call)
        check_last_freed_block(hit, entry);
    bool may_release = is_heap_call && entry->site.role != HW_ROLE_ALLOC;
    entry->note = may_release ? read_note(hit, entry->pointer) : 0;
    if (is_freed_again(entry))
        compare_before_second_free(hit, entry);

    walk_stack(hit);
    bool has_record;
    if (is_heap_call)
        has_record = enter_heap_call(hit, entry, jumped);
    else if (is_device_role(entry->site.role))
        has_record = enter_device_call(hit, entry);
    else if (is_pool_call)
        has_record = enter_pool_call(hit, entry);
    else
        has_record = enter_cold_call(hit, entry, jumped);
    if (has_record)
        send_with_stack(hit);
    if (is_device_role(entry->site.role))
        send_device_call(HANDLE(thread), HANDLE(hit->process), id, thread->walk.hash);

    /* By now userspace knows the stack, so its hash is enough. */
    if (is_first_cuda_use) {
        hit->process->calls_seen |= 1U << HW_ROLE_CUDA_USE;
        begin_entry_record(hit, HW_CUDA_CALL)->stack_hash = thread->walk.hash;
        send_rare_record(hit);
    }
}

/* Handles the roles from HW_ROLE_HANDOVER on, which need no stack. `flags` are the processor's. */
static __always_inline void notice_call(struct hit *hit, const struct hw_site *site, __u16 id, __u64 flags)
{
    struct thread *thread = hit->thread;
    __u64 pointer = register_value(thread, site->pointer);
    if (site->role == HW_ROLE_HANDOVER) {
        if (condition_holds(site->condition, flags))
            thread->handed_over = pointer;
        return;
    }
    if (site->role == HW_ROLE_SIZE_QUERY) {
        forget_spare_bytes(thread, pointer);
        if (!has_guards && !count_size_query(hit->process))
            return;
    }
    begin_block_record(hit, HW_NOTICE, id, pointer, 0);
    __u64 size = sizeof(struct hw_record);
    if (site->flags & HW_SITE_CONTROL) {
        /* The thread's frames follow its record. The name may be on the stack, so it is read now. */
        struct hw_control_call *call = (struct hw_control_call *)thread->frames;
        call->output = register_value(thread, site->count);
        call->input_size = register_value(thread, site->size);
        hw_read_memory(call->name, sizeof(call->name), pointer);
        size += sizeof(*call);
    }
    send_rare_bytes(HANDLE(thread), HANDLE(hit->process), size);
}

/* Userspace runs this program and the next two, to change one field of a process. If it updated the map's
 * entry as a whole, it would undo what an exec does to that meanwhile. The first argument is the PID. */
SEC("raw_tp")
int renew_epoch(const __u64 *arguments)
{
    __u32 pid = arguments[0];
    struct hw_process *process = bpf_map_lookup_elem(&processes, &pid);
    if (process) {
        process->epoch = new_epoch();
        __sync_fetch_and_add(&process->lost, 1);
    }
    return 0;
}

/* For when no thread is paused, whose resumption would carry the setting. */
SEC("raw_tp")
int set_python(const __u64 *arguments)
{
    __u32 pid = arguments[0];
    struct hw_process *process = bpf_map_lookup_elem(&processes, &pid);
    if (process)
        process->python = arguments[1];
    return 0;
}

/* As a process loses its breakpoints, or gets them. */
SEC("raw_tp")
int set_withdrawn(const __u64 *arguments)
{
    __u32 pid = arguments[0];
    struct hw_process *process = bpf_map_lookup_elem(&processes, &pid);
    if (process)
        process->is_withdrawn = arguments[1];
    return 0;
}

static __always_inline bool is_dangerous_with_breakpoints(const struct hw_site *site)
{
    return site->role == HW_ROLE_EXECVE || site->flags & HW_SITE_CHECKS_MAPPING;
}

/* The stack pointer as it was at the entry of the function that the site is in. */
static __always_inline __u64 sp_at_entry(const struct hw_site *site, const struct pt_regs *registers)
{
    return arch_sp(registers) + site->frame_size;
}

SEC("uprobe")
int on_entry(struct pt_regs *registers)
{
    struct hit hit;
    __u32 zero = 0;
    if (!control.enabled) {
        keep_own_stack(registers);
        return 0;
    }
    const struct hw_site_table *table = bpf_map_lookup_elem(&site_table, &zero);
    if (!table || !begin_hit(&hit))
        return 0;
    __u16 id = find_site(table, hit.thread, registers);
    if (!id)
        return 0;

    const struct hw_site *site = &table->sites[id];
    /* A child that was forked while the breakpoints were going in has some, though it is withdrawn. It waits
     * at the calls that would make them dangerous, until userspace has taken them out. */
    bool is_withdrawn = hit.process->is_withdrawn;
    if (is_withdrawn && !is_dangerous_with_breakpoints(site))
        return 0;
    if (site->is_of_heap && control.ignores_heap)
        return 0;
    if (hit.process->needs_sync)
        sync_after_exec(&hit, site);
    if (site->role == HW_ROLE_ABORT) {
        send_abort(&hit, registers);
        return 0;
    }
    if (site->role == HW_ROLE_DEAD_END) {
        /* A call has returned that the choice of sites took never to, so a block may go unreported. */
        count_loss(hit.process);
        return 0;
    }
    if (site->role == HW_ROLE_POOL_JUMP) {
        if (condition_holds(site->condition, arch_flags(registers)))
            leave_pool_call(HANDLE(hit.thread), HANDLE(hit.process), arch_sp(registers), 0, false);
        return 0;
    }
    /* An exit that is a conditional jump counts only if the jump goes towards the return. */
    if (is_exit(site) && !condition_holds(site->condition, arch_flags(registers)))
        return 0;
    arch_keep_registers(hit.thread->registers, registers);
    if (site->flags & HW_SITE_CHECKS_MAPPING) {
        check_mapping_call(HANDLE(hit.thread), HANDLE(hit.process), id, site->flags,
                           arch_return_address_at_entry(registers));
        if (is_withdrawn || site->role == HW_ROLE_MAPPING)
            return 0;
    }
    if (site->role == HW_ROLE_END_PROCESS) {
        if (checks_freed_blocks)
            send_exit_call(&hit, registers, register_value(hit.thread, site->pointer));
        return 0;
    }
    if (is_device_call_without_stack(site, hit.thread))
        note_device_call(&hit, site, id);
    else if (site->role >= HW_ROLE_HANDOVER)
        notice_call(&hit, site, id, arch_flags(registers));
    else if (site->role != HW_ROLE_EXIT)
        enter_call(&hit, site, id, registers);
    /* An exit does not say whose it is. Each kind of pending call is matched by its stack pointer. */
    if (site->role == HW_ROLE_EXIT && hit.thread->pool_calls[0].sp)
        leave_pool_call(HANDLE(hit.thread), HANDLE(hit.process), sp_at_entry(site, registers),
                        register_value(hit.thread, site->pointer), true);
    if (is_exit(site))
        leave_call(&hit, sp_at_entry(site, registers), register_value(hit.thread, site->pointer));
    return 0;
}

/* The function has returned, so its return address is off the stack. */
SEC("uretprobe")
int on_return(struct pt_regs *registers)
{
    struct hit hit;
    if (!control.enabled)
        keep_own_stack(registers);
    else if (begin_hit(&hit) && !hit.process->is_withdrawn)
        leave_call(&hit, arch_sp(registers) - HW_CALL_PUSHES, arch_result(registers));
    return 0;
}
