/* Allocations and frees. A free is sent on entry and an allocation on return, so that the ring's order
 * is one in which no address has two owners. */
#pragma once

#include "freed.bpf.h"

#define CHUNK_IN_USE_BEFORE 1
#define CHUNK_MMAPPED 2
#define CHUNK_IN_OTHER_ARENA 4
#define CHUNK_MIN_SIZE 32
#define SMALL_CHUNK 544
#define CHUNK_MAX_SIZE (1ULL << 44)

#define CHUNK_MAX_SLACK 72

static __always_inline bool is_chunk_size(__u64 header, __u64 least)
{
    return !(header & 8) && (header & ~7ULL) >= least && header < CHUNK_MAX_SIZE;
}

/* The next chunk may be a fencepost of any small size. */
static __always_inline bool is_sound_next_header(__u64 next)
{
    return is_chunk_size(next, 0) && !(next & CHUNK_MMAPPED) && next & CHUNK_IN_USE_BEFORE;
}

/* A cheap first look; userspace judges. */
static __always_inline bool has_bad_header(const struct hw_walk *near, __u64 pointer)
{
    __u64 header = hw_window_word(near, 0), size = header & ~7ULL, next;
    if (!is_chunk_size(header, CHUNK_MIN_SIZE))
        return true;
    /* A mapped chunk ends with its last page, or from glibc 2.43 just before. */
    if (header & CHUNK_MMAPPED)
        return ((pointer + size) & (HW_PAGE - 1)) > 16;
    if (size < near->window_size)
        next = hw_window_word(near, size);
    else if (hw_read_memory(&next, 8, pointer - 8 + size))
        return false;
    return !is_sound_next_header(next);
}

/* A coroutine's stack can lie below a thread's, with heap between them: the mapping decides. */
static __noinline bool is_on_stack(struct hit *hit)
{
    struct thread *thread = hit->thread;
    struct task_struct *task = current_task();
    struct vm_area_struct *area = NULL;
    return !find_area(thread->entry.sp, &area) && thread->walk.top <= BPF_CORE_READ(area, vm_end) &&
           (FIELD(task, pid) != FIELD(task, tgid) || thread->walk.top == INNER_FIELD(task, mm, start_stack));
}

/* What can be said about a pointer without any history. The walk is over, so its window is free: one read
 * takes in a small chunk's header and the next one's. `noted` is the size in the block's note plus one, or 0.
 */
static __always_inline __u16 describe_pointer(struct hit *hit, const struct entry *entry, __u64 noted)
{
    struct hw_walk *near = &hit->thread->walk;
    bool has_header = entry->site.flags & HW_SITE_GLIBC_CHUNKS;
    __u64 pointer = entry->pointer, start = has_header ? pointer - 8 : pointer & ~7ULL, word;

    /* A block that is known to be live needs no read, of memory that the target may never have touched. */
    if (!has_header && noted)
        return 0;
    if (pointer >= entry->sp && pointer < near->top && is_on_stack(hit))
        return HW_ON_STACK;
    __u64 size = HW_PAGE - (start & (HW_PAGE - 1));
    if (size > SMALL_CHUNK)
        size = SMALL_CHUNK;
    near->window_size = size & ~7;
    if (has_header ? hw_read_memory(near->window, size, start) : hw_read_memory(&word, sizeof(word), start))
        return find_area(pointer, &(struct vm_area_struct *){NULL}) == -ENOENT ? HW_UNMAPPED : 0;
    __u64 header = hw_window_word(near, 0);
    bool has_other_size = noted && noted <= HW_NOTE_SIZE && !(header & CHUNK_MMAPPED) &&
                          (header & ~7ULL) - noted > CHUNK_MAX_SLACK;
    return has_header && (has_other_size || has_bad_header(near, pointer)) ? HW_BAD_HEADER : 0;
}

/* The usual free to glibc: a small block that is known to be live. One read makes its copy and takes in both
 * headers. Returns whether those are as they must be. */
static __always_inline bool copy_sound_chunk(const struct hit *hit, __u64 pointer, __u64 note)
{
    struct hw_freed *tables = freed_tables();
    __u64 size = note & HW_NOTE_SIZE, key = hw_block_key(hit->thread->pid, pointer);
    if (!tables || !note || note & HW_NOTE_COPIED || !size || size > HW_COPIED_BYTES)
        return false;
    note = choose_slot(hit->thread, key, note);
    __u64 *copy = copy_of(tables, note), chunk = size <= 24 ? CHUNK_MIN_SIZE : (size + 23) & ~15ULL;
    barrier_var(chunk);
    if (chunk > HW_COPIED_BYTES + 16 || !claim_copy(copy))
        return false;
    bool is_sound = !hw_read_memory(copy + 1, chunk + 8, pointer - 8) &&
                    (copy[1] & ~(CHUNK_IN_USE_BEFORE | CHUNK_IN_OTHER_ARENA)) == chunk &&
                    is_sound_next_header(copy[1 + chunk / 8]);
    release_copy(copy, is_sound ? key : 0);
    if (is_sound)
        *note_of(tables, key) = note;
    return is_sound;
}

/* Returns the record's flags. */
static __always_inline __u16 check_and_copy(struct hit *hit, const struct entry *entry)
{
    __u64 note = entry->note, noted = note && !(note & HW_NOTE_COPIED) ? (note & HW_NOTE_SIZE) + 1 : 0;
    if (entry->site.flags & HW_SITE_GLIBC_CHUNKS && copy_sound_chunk(hit, entry->pointer, note))
        return 0;
    __u16 flags = entry->site.flags & HW_SITE_CUDA ? 0 : describe_pointer(hit, entry, noted);
    bool is_unmapped_by_free =
        entry->site.flags & HW_SITE_GLIBC_CHUNKS && hw_window_word(&hit->thread->walk, 0) & CHUNK_MMAPPED;
    bool is_repeated = note & HW_NOTE_COPIED && entry->record_flags & HW_HANDED_OVER;
    if (note && !is_repeated && !(flags & HW_BAD_HEADER))
        note_free(hit, entry->pointer, note, noted && !flags && !is_unmapped_by_free ? noted - 1 : 0);
    return flags;
}

static __always_inline void fill_free(struct hit *hit, const struct entry *entry)
{
    __u64 key = hw_block_key(hit->thread->pid, entry->pointer);
    __u16 flags = check_and_copy(hit, entry);
    struct hw_record *record = begin_entry_record(hit, HW_FREE);
    record->flags = flags | entry->record_flags;
    if (entry->site.role == HW_ROLE_FREE && entry->site.size != HW_NO_REGISTER)
        record->flags |= HW_HAS_SIZE;
    if (flags & HW_BAD_HEADER)
        ask_to_pause(record);
    else if (has_guards && !bpf_map_delete_elem(&guarded, &key))
        pause_if_possible(record);
}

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

/* Whether one probed form of free has handed its pointer on to another. */
static __always_inline bool continues_free(struct thread *thread, const struct entry *entry)
{
    const struct hw_last_call *last = &thread->last_call;
    if (last->pointer != entry->pointer || thread->last_call_site == entry->site_id || entry->sp > last->sp ||
        thread->last_call_role != HW_ROLE_FREE)
        return false;
    return arch_return_address_of(last, entry->sp, entry->link) == last->return_address;
}

/* Whether this entry only repeats a release that an outer call has reported. */
static __always_inline bool repeats_release(struct thread *thread, const struct entry *entry)
{
    return entry->site.role != HW_ROLE_ALLOC && entry->pointer &&
           (is_being_reallocated(thread, entry->pointer) || continues_free(thread, entry));
}

/* Returns whether the thread's record now holds something to send with its stack. */
static __always_inline bool enter_heap_call(struct hit *hit, const struct entry *entry, bool jumped)
{
    struct thread *thread = hit->thread;
    __u8 role = entry->site.role;
    bool releases = role != HW_ROLE_ALLOC && entry->pointer;

    remember_call(thread, entry);
    if (role != HW_ROLE_FREE && !jumped)
        push_call(hit, entry);
    if (releases)
        fill_free(hit, entry);
    else if (!jumped && (hw_is_glibcs_aligned_call(entry->site.flags, entry->record_flags) ||
                         !is_known(thread->walk.hash)))
        begin_entry_record(hit, HW_STACK)->flags = entry->record_flags;
    else
        return false;
    return true;
}

static __always_inline void leave_heap_call(struct hit *hit, const struct call *call, __u64 result)
{
    struct thread *thread = hit->thread;
    if (call->flags & HW_SITE_RESULT_IN_MEMORY) {
        if ((__u32)result)
            return;
        if (hw_read_memory(&thread->scratch[0], 8, call->pointer)) {
            count_loss(hit->process);
            return;
        }
        result = thread->scratch[0];
    }
    /* Like realpath, it allocates only if it is given no buffer. */
    if (call->role == HW_ROLE_ALLOC && result == call->pointer)
        return;
    if (!result) {
        if (call->role == HW_ROLE_REALLOC && call->pointer && call->size &&
            !(call->flags & HW_SITE_FREES_ON_FAILURE)) {
            begin_record(hit, HW_FREE_UNDONE, call->site, call->pointer, 0);
            send_rare_record(hit);
        }
        return;
    }
    /* Nested calls are reported, because an allocator may allocate for itself. One block is sent once. */
    struct call *outer = innermost_call(thread);
    if (outer) {
        outer->inner_result = result;
        outer->inner_size = call->size;
    }
    if (result == call->inner_result)
        return;
    if (result - call->inner_result < call->inner_size && !(call->flags & HW_SITE_CUDA)) {
        begin_record(hit, HW_ALLOC_UNDONE, call->site, call->inner_result, 0);
        send_rare_record(hit);
    }
    if (!(call->flags & HW_SITE_CUDA))
        note_allocation(hit, call, result);
    begin_result(hit, call, HW_ALLOC, result);
    send_record(hit);
}
