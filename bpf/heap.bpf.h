/* The handlers for allocations and frees. A free is sent on entry and an allocation on return, so that in the
 * ring's order no address ever has two owners. A realloc does both.
 *
 * Nothing here knows an allocator. What differs between them comes as flags of the probe's site. */
#pragma once

#include "freed.bpf.h"

/* Whether the thread's stack pointer and the top of its stack lie in one mapping. Only then is all between
 * them stack: a coroutine's stack can lie below the thread's own, with heap between the two. */
static __noinline bool runs_on_own_stack(struct hit *hit)
{
    struct thread *thread = hit->thread;
    struct task_struct *task = current_task();
    struct vm_area_struct *area = NULL;
    if (find_area(thread->entry.sp, &area) || thread->walk.top > BPF_CORE_READ(area, vm_end))
        return false;
    bool is_main_thread = FIELD(task, pid) == FIELD(task, tgid);
    return !is_main_thread || thread->walk.top == INNER_FIELD(task, mm, start_stack);
}

/* While the process's map is being changed, only a small number is known to be unmapped. */
static __always_inline bool is_unmapped(__u64 address)
{
    struct vm_area_struct *area = NULL;
    long error = find_area(address, &area);
    return error == -ENOENT || (error == -EBUSY && address < HW_LEAST_POINTER);
}

static __always_inline bool is_note_of_live_block(__u64 note)
{
    return note && !(note & HW_NOTE_COPIED);
}

/* Returns the record flags for what is wrong with a pointer that is being freed, as far as that can be told
 * without any history. The stack walk is over, so its window serves as a buffer. For a chunk, the window is
 * left with the header as its first word. */
static __always_inline __u16 describe_pointer(struct hit *hit, const struct entry *entry)
{
    struct hw_walk *walk = &hit->thread->walk;
    bool is_chunk = entry->site.flags & HW_SITE_CHUNKS;
    __u64 pointer = entry->pointer;

    /* A block that is known to be live needs no read, of memory that the target may never have touched. */
    if (!is_chunk && is_note_of_live_block(entry->note))
        return 0;
    if (pointer >= entry->sp && pointer < walk->top && runs_on_own_stack(hit))
        return HW_ON_STACK;

    __u64 start = is_chunk ? pointer - CHUNK_HEADER_SIZE : pointer & ~(HW_WORD - 1ULL);
    /* A read fails whole if it crosses into a page that is not there. */
    __u64 length = HW_PAGE - (start & (HW_PAGE - 1));
    if (length > SMALL_CHUNK_READ)
        length = SMALL_CHUNK_READ;
    walk->window_size = length & ~(HW_WORD - 1);
    __u64 word;
    long error =
        is_chunk ? hw_read_memory(walk->window, length, start) : hw_read_memory(&word, sizeof(word), start);
    if (error)
        return is_unmapped(pointer) ? HW_UNMAPPED : 0;
    if (!is_chunk)
        return 0;

    __u64 noted_size = entry->note & HW_NOTE_SIZE;
    bool is_size_known = is_note_of_live_block(entry->note) && noted_size < HW_NOTE_SIZE;
    if (is_size_known && chunk_has_wrong_size(hw_window_word(walk, 0), noted_size))
        return HW_BAD_HEADER;
    return chunk_has_bad_header(walk, pointer) ? HW_BAD_HEADER : 0;
}

/* The fast path for the usual free of a chunk: a small block that is known to be live. One read makes its
 * copy and takes in the headers on both sides. Returns whether those are sound; if not, nothing has been
 * noted. */
static __always_inline bool copy_sound_chunk(const struct hit *hit, __u64 pointer, __u64 note)
{
    struct hw_freed *tables = freed_tables();
    __u64 size = note & HW_NOTE_SIZE;
    bool fits_in_copy = size && size <= HW_COPIED_BYTES;
    if (!tables || !is_note_of_live_block(note) || !fits_in_copy)
        return false;

    __u64 key = hw_block_key(hit->thread->pid, pointer);
    note = choose_slot(hit, tables, key, note);
    __u64 *copy = copy_of(tables, note);
    __u64 chunk_size = chunk_size_for(size);
    /* This bound always holds, but the verifier has to see it. */
    barrier_var(chunk_size);
    if (chunk_size > HW_COPIED_BYTES + CHUNK_ALIGNMENT || !claim_copy(copy))
        return false;
    __u64 *header = copy + HW_COPY_HEADER_AT;
    bool is_sound = !hw_read_memory(header, chunk_size + CHUNK_HEADER_SIZE, pointer - CHUNK_HEADER_SIZE) &&
                    chunk_is_sound(header[0], header[chunk_size / HW_WORD], chunk_size);
    if (is_sound)
        keep_spare_word(hit->thread, copy + HW_COPY_BYTES_AT);
    release_copy(copy, is_sound ? key : 0);
    if (is_sound)
        *note_of(tables, key) = note;
    return is_sound;
}

/* Checks the block that is being freed, and copies it if it is sound. Returns the record's flags. */
static __always_inline __u16 check_and_copy(struct hit *hit, const struct entry *entry)
{
    __u64 note = entry->note;
    bool is_chunk = entry->site.flags & HW_SITE_CHUNKS;
    if (is_chunk && copy_sound_chunk(hit, entry->pointer, note))
        return 0;
    bool may_be_on_device = entry->site.flags & HW_SITE_CUDA;
    __u16 flags = may_be_on_device ? 0 : describe_pointer(hit, entry);

    /* Userspace needs the note of a block with a bad header. And a block that the allocator passes to its own
     * free a second time keeps the copy from the first. */
    bool is_passed_again = note & HW_NOTE_COPIED && entry->record_flags & HW_HANDED_OVER;
    if (!note || is_passed_again || flags & HW_BAD_HEADER)
        return flags;
    bool will_be_unmapped = is_chunk && hw_window_word(&hit->thread->walk, 0) & CHUNK_MMAPPED;
    bool is_worth_copying = is_note_of_live_block(note) && !flags && !will_be_unmapped;
    note_free(hit, entry->pointer, note, is_worth_copying ? note & HW_NOTE_SIZE : 0);
    return flags;
}

/* Userspace can also ask later, so this does not compete with other threads for a pause. */
static __always_inline bool is_time_to_ask_for_settings(struct hw_process *process, const struct entry *entry)
{
    if (!(entry->site.flags & HW_SITE_HAS_SETTINGS) || process->calls_seen & (1U << HW_ROLE_FREE))
        return false;
    process->calls_seen |= 1U << HW_ROLE_FREE;
    return control.paused_threads < max_paused_threads / 2;
}

/* Fills in the thread's record as an HW_FREE. The thread is paused if userspace has to look at a bad header
 * or at changed spare bytes before the allocator does, to set a watchpoint on the block, or to ask the
 * allocator for its settings. */
static __always_inline void fill_free(struct hit *hit, const struct entry *entry)
{
    __u64 key = hw_block_key(hit->thread->pid, entry->pointer);
    recall_spare_bytes(hit->thread, entry->pointer, entry->note);
    __u16 flags = check_and_copy(hit, entry);
    if (entry->site.logs_links)
        log_link(HANDLE(hit->thread), entry->pointer | HW_LOGGED_FREE, 0);
    struct hw_record *record = begin_entry_record(hit, HW_FREE);
    record->flags = flags | entry->record_flags;
    if (entry->site.role == HW_ROLE_FREE && entry->site.size != HW_NO_REGISTER)
        record->flags |= HW_HAS_SIZE;
    if (flags & HW_BAD_HEADER) {
        ask_to_pause(record);
        return;
    }
    bool was_guarded = has_guards && bpf_map_delete_elem(&guarded, &key) == 0;
    bool has_changed_spare_bytes =
        hit->thread->spare.seal &&
        compare_spare_bytes(HANDLE(hit->thread), HANDLE(hit->process), entry->pointer);
    if (was_guarded || has_changed_spare_bytes || is_time_to_ask_for_settings(hit->process, entry))
        pause_if_possible(record);
}

/* Keeps the thread's latest allocator call, for a crash inside it and for continues_free(). */
static __always_inline void remember_call(struct thread *thread, const struct entry *entry)
{
    thread->last_call_site = entry->site_id;
    thread->last_call_role = entry->site.role;
    thread->last_call.sp = entry->sp;
    thread->last_call.fp = entry->fp;
    thread->last_call.return_address = entry->return_address;
    thread->last_call.pointer = entry->site.role == HW_ROLE_ALLOC ? 0 : entry->pointer;
    thread->last_call.ip = entry->ip;
}

static __always_inline bool is_being_reallocated(struct thread *thread, __u64 pointer)
{
    for (__u32 i = 0; i < HW_MAX_PENDING && i < thread->pending; i++)
        if (thread->calls[i].role == HW_ROLE_REALLOC && thread->calls[i].pointer == pointer)
            return true;
    return false;
}

/* Whether one probed form of free has handed its pointer on to another, as operator delete does to free. A
 * free has no return probe, so the first call counts as under way while its return address is on
 * the stack. */
static __always_inline bool continues_free(struct thread *thread, const struct entry *entry)
{
    const struct hw_last_call *last = &thread->last_call;
    if (last->pointer != entry->pointer || thread->last_call_role != HW_ROLE_FREE)
        return false;
    bool is_same_function = thread->last_call_site == entry->site_id;
    bool has_returned = entry->sp > last->sp;
    if (is_same_function || has_returned)
        return false;
    return arch_return_address_of(last, entry->sp, entry->link) == last->return_address;
}

static __always_inline bool releases_block(const struct entry *entry)
{
    return entry->site.role != HW_ROLE_ALLOC && entry->pointer;
}

/* Whether this entry only repeats a release that an outer call has reported. */
static __always_inline bool repeats_release(struct thread *thread, const struct entry *entry)
{
    return releases_block(entry) &&
           (is_being_reallocated(thread, entry->pointer) || continues_free(thread, entry));
}

/* Handles the entry of an allocator's function. `jumped` says that it continues a call that is pending
 * already. Returns whether the thread's record now holds something to send with its stack. */
static __always_inline bool enter_heap_call(struct hit *hit, const struct entry *entry, bool jumped)
{
    struct thread *thread = hit->thread;
    remember_call(thread, entry);
    if (entry->site.role != HW_ROLE_FREE && !jumped)
        push_call(hit, entry);
    if (releases_block(entry)) {
        fill_free(hit, entry);
        return true;
    }
    if (jumped)
        return false;
    /* An allocation is sent at its return. Userspace hears of it now only if the stack is new to it, or if
     * the call will write to free memory around its result. */
    if (!hw_is_aligned_chunk_call(entry->site.flags, entry->record_flags) && is_known(thread->walk.hash))
        return false;
    begin_entry_record(hit, HW_STACK)->flags = entry->record_flags;
    return true;
}

/* For a function such as posix_memalign, which returns a status and stores the block's address. Returns that
 * address, or 0 if the call has failed or the address cannot be read. */
static __always_inline __u64 read_stored_result(struct hit *hit, const struct call *call, __u32 status)
{
    struct thread *thread = hit->thread;
    if (status)
        return 0;
    if (hw_read_memory(&thread->scratch[0], sizeof(thread->scratch[0]), call->pointer)) {
        count_loss(hit->process);
        return 0;
    }
    return thread->scratch[0];
}

/* For a call that has returned NULL. A realloc to size 0 does that too, but has freed its block. */
static __always_inline bool keeps_block_after_failure(const struct call *call)
{
    bool has_resized = call->role == HW_ROLE_REALLOC && call->pointer && call->size;
    return has_resized && !(call->flags & HW_SITE_FREES_ON_FAILURE);
}

/* Handles the return of a function that allocates. */
static __always_inline void leave_heap_call(struct hit *hit, const struct call *call, __u64 result)
{
    if (call->flags & HW_SITE_RESULT_IN_MEMORY)
        result = read_stored_result(hit, call, result);
    /* A function such as realpath allocates only if it is given no buffer. */
    if (call->role == HW_ROLE_ALLOC && result == call->pointer)
        return;
    if (!result) {
        if (keeps_block_after_failure(call)) {
            begin_block_record(hit, HW_FREE_UNDONE, call->site, call->pointer, 0);
            send_rare_record(hit);
        }
        return;
    }

    /* Nested calls are reported, because an allocator may allocate for itself. But the outer call may return
     * the inner one's block, which must be sent only once, or a part of it, which then takes its place. */
    struct call *outer = innermost_call(hit->thread);
    if (outer) {
        outer->inner_result = result;
        outer->inner_size = call->size;
    }
    bool is_inner_block = result == call->inner_result;
    bool may_be_on_device = call->flags & HW_SITE_CUDA;
    bool is_part_of_inner_block = !is_inner_block && result - call->inner_result < call->inner_size;
    if (is_part_of_inner_block && !may_be_on_device) {
        begin_block_record(hit, HW_ALLOC_UNDONE, call->site, call->inner_result, 0);
        send_rare_record(hit);
    }

    /* An outer call may still fill all the room that the block has, so its spare bytes wait for that one. */
    __u8 spare_rule = outer ? HW_SPARE_NONE : call->spare_rule;
    plan_spare_bytes(HANDLE(hit->thread), HANDLE(hit->process), result, call->size, spare_rule);
    if (!is_inner_block && !may_be_on_device)
        note_allocation(hit, call, result);
    if (hit->thread->spare.seal)
        note_spare_bytes(HANDLE(hit->thread), result);
    if (is_inner_block)
        return;
    begin_result(hit, call, HW_ALLOC, result);
    send_record(hit);
}
