/* The two programs behind every uprobe. They find out which site fired and hand over by its role. */
#include "crash.bpf.h"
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
#include "sentinel.bpf.h"
#include "signal_log.bpf.h"

#define MAX_BUCKET_LENGTH 32

char LICENSE[] SEC("license") = "GPL";

/* Where sites share a bucket, the kernel's own record of the running probe tells them apart. */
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

static __always_inline bool is_exit(const volatile struct hw_site *site)
{
    return site->role == HW_ROLE_EXIT || site->flags & HW_SITE_HAS_RESULT;
}

/* `sp` is as it was at the entry of the call that ends. */
static __always_inline void leave_call(struct hit *hit, __u64 sp, __u64 result)
{
    struct thread *thread = hit->thread;
    drop_calls_below(thread, sp);
    __u32 top = (thread->pending - 1) & PENDING_MASK;
    if (!thread->pending || thread->slots[top].sp != sp)
        return;
    const struct call *call = &thread->calls[top];
    pop_call(thread);
    if (call->role <= HW_ROLE_REALLOC)
        leave_heap_call(hit, call, result);
    else
        leave_cold_call(hit, call, sp, result);
}

static __always_inline __u16 alignment_flags(__u64 alignment)
{
    if (alignment & (alignment - 1) || alignment >> 32)
        return 0;
    /* Counts the bits below its own. A loop would cost the verifier a state for each. */
    __u64 below = alignment - (alignment != 0);
    below -= below >> 1 & 0x55555555;
    below = (below & 0x33333333) + (below >> 2 & 0x33333333);
    return (((below + (below >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24 & 31) << HW_ALIGNMENT_SHIFT;
}

static __always_inline void read_entry(struct entry *entry, struct thread *thread,
                                       const struct pt_regs *registers)
{
    const struct hw_site *site = &entry->site;
    entry->ip = arch_ip(registers) - site->into_function;
    entry->sp = arch_sp(registers) + site->frame_size;
    entry->fp = arch_fp(registers);
    entry->size = register_value(thread, site->size);
    if (site->count != HW_NO_REGISTER)
        entry->size *= site->flags & HW_SITE_MAPPING ? register_value(thread, site->count) / PROT_WRITE & 1
                                                     : register_value(thread, site->count);
    entry->link = arch_link(registers);
    entry->return_address = site->flags & HW_SITE_MID_FUNCTION ? 0 : entry->link;
    entry->record_flags = alignment_flags(register_value(thread, site->alignment));
    if (site->role == HW_ROLE_FREE) {
        entry->record_flags |= thread->handed_over == entry->pointer ? HW_HANDED_OVER : 0;
        thread->handed_over = 0;
    }
    thread->walk.top = stack_top(current_task(), entry->sp);
    if (!hw_walk_fill(&thread->walk, entry->sp - site->saved_fp) || site->flags & HW_SITE_MID_FUNCTION ||
        HW_HAS_LINK_REGISTER)
        return;
    if (site->saved_fp)
        entry->fp = hw_window_word(&thread->walk, 0);
    if (site->saved_fp < thread->walk.window_size)
        entry->return_address = hw_window_word(&thread->walk, site->saved_fp);
}

/* Returns 0 for a hit that is to be passed over. */
static __always_inline __u16 find_site(const struct hw_site_table *table, struct thread *thread,
                                       struct pt_regs *registers)
{
    __u16 batch = batch_of(registers);
    __u16 id = table->buckets[hw_site_bucket(batch, arch_ip(registers))];
    if (table->sites[id].next)
        id = search_bucket(table, id, batch);
    /* A file that two overlay mounts share is probed twice, and fires twice for one trap. */
    if (!id || (thread->last_hit_ip == arch_ip(registers) && thread->last_hit_site != id))
        return 0;
    thread->last_hit_ip = arch_ip(registers);
    thread->last_hit_site = id;
    return id;
}

static __always_inline void sync_after_exec(struct hit *hit, const struct hw_site *site)
{
    hit->process->needs_sync = 0;
    if (site->role != HW_ROLE_LOADER) {
        note_new_code(hit, begin_record(hit, HW_SYNC));
        send_rare_record(hit);
    }
}

static __always_inline void enter_call(struct hit *hit, const struct hw_site *site, __u16 id,
                                       const struct pt_regs *registers)
{
    struct thread *thread = hit->thread;
    struct entry *entry = &thread->entry;
    entry->pointer = site->flags & HW_SITE_HAS_RESULT ? 0 : register_value(thread, site->pointer);
    bool is_first_cuda_use =
        site->flags & HW_SITE_CUDA && !(hit->process->calls_seen & 1U << HW_ROLE_CUDA_USE);
    if (site->role == HW_ROLE_FREE && !entry->pointer && !is_first_cuda_use)
        return;
    entry->site = *site;
    entry->site_id = id;
    read_entry(entry, thread, registers);
    entry->epoch = hit->process->epoch;
    bool is_heap_call = entry->site.role <= HW_ROLE_FREE;
    bool is_pool_call = entry->site.role >= HW_ROLE_POOL_ALLOC;
    if (is_pool_call && !is_wanted_pool_call(entry))
        return;
    bool jumped =
        !is_pool_call && !(entry->site.flags & HW_SITE_MID_FUNCTION) && continues_call(thread, entry);
    if (is_heap_call && repeats_release(thread, entry))
        return;
    entry->note = is_heap_call && entry->site.role != HW_ROLE_ALLOC ? read_note(hit, entry->pointer) : 0;
    /* A thread that ends passes the blocks in its cache to free once more. */
    if (entry->site.role == HW_ROLE_FREE && entry->site.flags & HW_SITE_CHUNKS &&
        !(entry->record_flags & HW_HANDED_OVER) && entry->note & HW_NOTE_COPIED) {
        thread->compares_chunk = true;
        compare_with_copy(HANDLE(thread), HANDLE(hit->process), entry->pointer, HW_NOTE_SIZE, 0);
        entry->note = read_note(hit, entry->pointer);
    }
    walk_stack(hit);
    if (is_heap_call   ? enter_heap_call(hit, entry, jumped)
        : is_pool_call ? enter_pool_call(hit, entry)
                       : enter_cold_call(hit, entry, jumped))
        send_with_stack(hit);
    /* By now userspace knows the stack. */
    if (is_first_cuda_use) {
        hit->process->calls_seen |= 1U << HW_ROLE_CUDA_USE;
        begin_entry_record(hit, HW_CUDA_CALL)->stack_hash = thread->walk.hash;
        send_rare_record(hit);
    }
}

/* For the roles from HW_ROLE_HANDOVER on, which need no stack. */
static __always_inline void notice_call(struct hit *hit, const struct hw_site *site, __u16 id, __u64 flags)
{
    struct thread *thread = hit->thread;
    __u64 pointer = register_value(thread, site->pointer);
    if (site->role == HW_ROLE_HANDOVER) {
        if (condition_holds(site->condition, flags))
            thread->handed_over = pointer;
        return;
    }
    begin_block_record(hit, HW_NOTICE, id, pointer, 0);
    send_rare_record(hit);
}

/* Run by userspace, whose own update of the entry would undo what an exec does to it meanwhile. */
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

/* The same, where no paused thread can take the setting with it. */
SEC("raw_tp")
int set_python(const __u64 *arguments)
{
    __u32 pid = arguments[0];
    struct hw_process *process = bpf_map_lookup_elem(&processes, &pid);
    if (process)
        process->python = arguments[1];
    return 0;
}

/* The same, as a process loses its breakpoints or gets them. */
SEC("raw_tp")
int set_withdrawn(const __u64 *arguments)
{
    __u32 pid = arguments[0];
    struct hw_process *process = bpf_map_lookup_elem(&processes, &pid);
    if (process)
        process->is_withdrawn = arguments[1];
    return 0;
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
    if (is_withdrawn && site->role != HW_ROLE_EXECVE && !(site->flags & HW_SITE_CHECKS_MAPPING))
        return 0;
    if (hit.process->needs_sync)
        sync_after_exec(&hit, site);
    if (site->role == HW_ROLE_ABORT) {
        send_last_moment(&hit, registers, HW_CRASH, SIGABRT);
        return 0;
    }
    if (site->role == HW_ROLE_DEAD_END) {
        count_loss(hit.process);
        return 0;
    }
    if (site->role == HW_ROLE_POOL_JUMP) {
        if (condition_holds(site->condition, arch_flags(registers)))
            leave_pool_call(HANDLE(hit.thread), HANDLE(hit.process), arch_sp(registers), 0, false);
        return 0;
    }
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
            send_last_moment(&hit, registers, HW_EXIT_CALL, register_value(hit.thread, site->pointer));
        return 0;
    }
    if (site->role >= HW_ROLE_HANDOVER)
        notice_call(&hit, site, id, arch_flags(registers));
    else if (site->role != HW_ROLE_EXIT)
        enter_call(&hit, site, id, registers);
    if (site->role == HW_ROLE_EXIT && hit.thread->pool_calls[0].sp)
        leave_pool_call(HANDLE(hit.thread), HANDLE(hit.process), arch_sp(registers) + site->frame_size,
                        register_value(hit.thread, site->pointer), true);
    if (is_exit(site))
        leave_call(&hit, arch_sp(registers) + site->frame_size, register_value(hit.thread, site->pointer));
    return 0;
}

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
