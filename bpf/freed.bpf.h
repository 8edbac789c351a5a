/* Finding writes to freed blocks. A block is copied at its free, and compared with that copy when it is
 * handed out again. A difference is sent to userspace, which judges it, since the allocator and other blocks
 * may have had the memory meanwhile. include/freed.h draws the tables of notes and copies.
 *
 * Each barrier_var() here keeps the compiler from dropping a bounds check that the verifier needs to see. */
#pragma once

#include "allocators/glibc.bpf.h"
#include "link_log.bpf.h"

/* A freed block of more than this goes to no thread's cache, and so may be merged with its neighbours at
 * once. */
#define LARGEST_UNMERGED_BLOCK TCACHE_LARGEST_BLOCK
/* A comparison borrows the thread's array of frames. The block's present bytes start at this index. */
#define NOW_AT (HW_BYTES_BEFORE / HW_WORD)
/* The words at a block's start that may be links, and that compare_words() leaves out. */
#define LINK_WORDS 2
#define WORDS_PER_ROUND 4

_Static_assert(NOW_AT + HW_COPIED_WORDS + 1 <= HW_LAST_WALK_AT, "a comparison leaves the last walk alone");

static __always_inline __u64 *copy_of(struct hw_freed *tables, __u64 note)
{
    __u64 index = hw_copy_index(note);
    barrier_var(index);
    if (index >= HW_COPY_WORDS)
        index = 0;
    return freed_word(tables, HW_NOTES + index, HW_COPY_SLOT(HW_COPIED_BYTES));
}

static __always_inline __u64 note_with_slot(__u64 note, __u64 slot)
{
    return note | HW_NOTE_COPIED | (slot << HW_NOTE_SLOT_SHIFT);
}

/* Takes a live block's note, and returns what that will be once the block has a copy. It prefers the slot
 * that the thread has last emptied: that one is still in the processor's caches, and a miss would cost more
 * than the copying does.
 *
 * So a block's default slot often goes to the next block that is freed. The first block's next free must not
 * push that recent copy out, and takes a random slot instead. */
static __always_inline __u64 choose_slot(const struct hit *hit, struct hw_freed *tables, __u64 key,
                                         __u64 note)
{
    __u16 *emptied_plus_one = &hit->thread->emptied_slots[hw_copy_size_class(note)];
    __u64 emptied = *emptied_plus_one;
    *emptied_plus_one = 0;
    if (emptied)
        return note_with_slot(note, emptied - 1);
    __u64 with_default = note_with_slot(note, hw_default_slot(key));
    __u64 occupant = *copy_of(tables, with_default);
    bool is_handed_on = occupant != key && hw_keys_share_process(occupant, key) && !hit->process->python;
    return is_handed_on ? note_with_slot(note, bpf_get_prandom_u32() % HW_SMALL_COPIES) : with_default;
}

/* hw_copied_size(), with a bound that the verifier can see. */
static __always_inline __u64 bounded_copy_size(__u64 size)
{
    size = hw_copied_size(size);
    barrier_var(size);
    return size > HW_COPIED_BYTES ? HW_COPIED_BYTES : size;
}

/* Returns 0 if the block has no note. */
static __always_inline __u64 read_note(const struct hit *hit, __u64 address)
{
    struct hw_freed *tables = freed_tables();
    if (!tables)
        return 0;
    __u64 key = hw_block_key(hit->thread->pid, address);
    __u64 note = *note_of(tables, key);
    return hw_note_belongs_to(note, key) ? note : 0;
}

/* Copies a block that is being freed, and updates its note. With a size of 0 it only removes the note. */
static __always_inline void note_free(const struct hit *hit, __u64 address, __u64 note, __u64 size)
{
    struct thread *thread = hit->thread;
    struct hw_freed *tables = freed_tables();
    if (!tables)
        return;
    __u64 key = hw_block_key(thread->pid, address);
    *note_of(tables, key) = 0;
    if (!size || skips_read_after_failures(&thread->failed_copies))
        return;

    note = choose_slot(hit, tables, key, note);
    __u64 *copy = copy_of(tables, note);
    if (!claim_copy(copy))
        return;
    __u64 length = length_with_spare_bytes(thread, hw_copied_size(size));
    bool is_read = !hw_read_memory(copy + HW_COPY_BYTES_AT, length, address);
    if (is_read)
        keep_spare_word(thread, copy + HW_COPY_BYTES_AT);
    release_copy(copy, is_read ? key : 0);
    if (!is_read) {
        thread->failed_copies++;
        return;
    }
    thread->failed_copies = 0;
    *note_of(tables, key) = note;
    if (size > LARGEST_UNMERGED_BLOCK)
        hit->process->last_large_free = address;
}

/* Sends an HW_CHANGED. The block's present bytes must be in the thread's frames already, from NOW_AT on:
 *
 *   | record | HW_BYTES_BEFORE bytes before the block | the block now | as many bytes of its copy | */
static __always_inline void send_change(const struct hit *hit, const __u64 *copy, __u64 address, __u64 size,
                                        __u64 stack_hash, __u16 flags)
{
    struct thread *thread = hit->thread;
    __u64 length = bounded_copy_size(size);
    thread->last_walk.count = 0;
    /* The page before the block may never have been touched. Then the header alone has to do. */
    if (hw_read_memory(thread->frames, HW_BYTES_BEFORE, address - HW_BYTES_BEFORE))
        hw_read_memory(&thread->frames[NOW_AT - 1], HW_WORD, address - HW_WORD);
    bpf_probe_read_kernel((char *)&thread->frames[NOW_AT] + length, length, copy + HW_COPY_BYTES_AT);
    /* Another block may have taken the copy's slot meanwhile. */
    if (*(const volatile __u64 *)copy != hw_block_key(thread->pid, address))
        return;
    struct hw_record *record = begin_block_record(hit, HW_CHANGED, 0, address, size);
    record->stack_hash = stack_hash;
    record->flags = flags | (has_mangled_links(hit->process) ? HW_MANGLED_LINKS : 0);
    send_rare_bytes(HANDLE(thread), HANDLE(hit->process), sizeof(*record) + HW_BYTES_BEFORE + 2 * length);
}

/* Returns nonzero if `length` bytes differ anywhere behind the LINK_WORDS. */
static __always_inline __u64 compare_words(const __u64 *a, const __u64 *b, __u64 length)
{
    __u64 difference = 0;
    __u64 words = length / HW_WORD;
    barrier_var(words);
    /* The upper bound always holds. Both tests must stay in the condition itself: in a named variable the
     * compiler joins them into one subtraction, from which older verifiers learn no bounds for `words`. */
    if (words < LINK_WORDS + WORDS_PER_ROUND || words > HW_COPIED_WORDS) {
#pragma unroll
        for (__u64 i = LINK_WORDS; i < LINK_WORDS + WORDS_PER_ROUND - 1; i++)
            if (i < words)
                difference |= a[i] ^ b[i];
        return difference;
    }
    /* The last round goes first, and may overlap the one before it. So no words are left over. */
#pragma unroll
    for (int i = WORDS_PER_ROUND; i > 0; i--)
        difference |= a[words - i] ^ b[words - i];
    for (__u64 i = LINK_WORDS; i < HW_COPIED_WORDS - WORDS_PER_ROUND && i + WORDS_PER_ROUND < words;
         i += WORDS_PER_ROUND)
        difference |= (a[i] ^ b[i]) | (a[i + 1] ^ b[i + 1]) | (a[i + 2] ^ b[i + 2]) | (a[i + 3] ^ b[i + 3]);
    return difference;
}

/* For an allocator without chunks. At most the first word is its link, and that is a plain pointer. */
static __always_inline bool has_odd_first_words(const __u64 *now, const __u64 *at_free, __u64 address,
                                                __u64 size)
{
    if (size > HW_WORD && now[1] != at_free[1])
        return true;
    return now[0] != at_free[0] && !hw_is_plain_link(now[0], address, ADDRESS_LIMIT);
}

/* Compares a freed block with its copy as far as `new_size` bytes of it are handed out again, and sends any
 * change that needs judging. It overwrites the thread's frames, and returns whether they have the block's
 * bytes from NOW_AT on.
 *
 * It is a global function so that the verifier goes through its loop only once. */
__noinline int compare_with_copy(thread_handle given_thread, process_handle given_process, __u64 address,
                                 __u64 new_size, __u64 stack_hash)
{
    struct thread *thread = THREAD_FROM(given_thread);
    struct hw_process *process = PROCESS_FROM(given_process, thread);
    struct hw_freed *tables = freed_tables();
    if (!tables || !thread || !process)
        return 0;
    struct hit hit = {thread, process};
    bool is_chunk = thread->compares_chunk;
    __u64 key = hw_block_key(thread->pid, address);
    __u64 *stored_note = note_of(tables, key);
    __u64 note = *stored_note;
    const __u64 *copy = copy_of(tables, note);
    if (!hw_note_is_copied(note, key) || *copy != key)
        return 0;
    *stored_note = 0;
    /* Python's slots are not reused, because the copy of an object tells its type even after its block has
     * been handed out again. */
    thread->emptied_slots[hw_copy_size_class(note)] = process->python ? 0 : hw_note_slot(note) + 1;

    const __u64 *now = &thread->frames[NOW_AT];
    const __u64 *at_free = copy + HW_COPY_BYTES_AT;
    __u64 old_size = note & HW_NOTE_SIZE;
    __u64 size = new_size < old_size ? new_size : old_size;
    __u64 length = bounded_copy_size(size);
    /* Behind a chunk's block there is always another word that can be read. */
    __u64 extra_length = is_chunk ? HW_WORD : 0;
    if (!length ||
        hw_read_memory((void *)now, length_with_spare_bytes(thread, length + extra_length), address))
        return 0;

    /* send_change() overwrites what follows the block's bytes, so take the spare bytes and the score first.
     */
    keep_spare_word(thread, now);
    __u64 difference = compare_words(now, at_free, length);
    int score_change = 0;
    if (is_chunk && size <= TCACHE_LARGEST_BLOCK)
        score_change = score_link(process->mangled_link_score, now, at_free, address);

    barrier_var(size);
    if (difference || (is_chunk ? chunk_has_odd_link(process, now, at_free, address, size)
                                : has_odd_first_words(now, at_free, address, size)))
        send_change(&hit, copy, address, size, stack_hash, 0);
    /* The score changes last, so that a damaged link has no say in how it is itself judged. */
    if (score_change)
        process->mangled_link_score += score_change;
    return 1;
}

/* For an allocator without chunks. Sends the freed block at `address`, if there is one and its link looks
 * odd. `flags` is HW_JUST_FREED or 0. It overwrites the thread's frames. */
__noinline int check_link_of_free_block(thread_handle given_thread, process_handle given_process,
                                        __u64 address, __u64 flags)
{
    struct thread *thread = THREAD_FROM(given_thread);
    struct hw_process *process = PROCESS_FROM(given_process, thread);
    struct hw_freed *tables = freed_tables();
    if (!tables || !thread || !process)
        return 0;
    struct hit hit = {thread, process};
    __u64 key = hw_block_key(thread->pid, address);
    __u64 note = *note_of(tables, key);
    if (!hw_note_is_copied(note, key))
        return 0;
    __u64 *now = &thread->frames[NOW_AT];
    if (hw_read_memory(now, HW_WORD, address))
        return 0;
    if (flags && thread->entry.site.logs_links)
        log_link_of_last_free(tables, thread, address, now[0]);
    if (hw_is_plain_link(now[0], address, ADDRESS_LIMIT))
        return 0;
    const __u64 *copy = copy_of(tables, note);
    __u64 size = note & HW_NOTE_SIZE;
    if (now[0] != copy[HW_COPY_BYTES_AT] && !hw_read_memory(now, bounded_copy_size(size), address))
        send_change(&hit, copy, address, size, 0, HW_STILL_FREE | flags);
    return 0;
}

/* The freed block whose memory this allocation has taken, or 0 if none has a copy.
 *
 * A large block is often merged with the free one before it, and is then handed out from an earlier address.
 * So the process's latest large free is looked for anywhere inside the new block. Once found it is forgotten,
 * or a small block in its place would later be taken for it. */
static __always_inline __u64 find_reused_block(struct hw_process *process, __u64 address, __u64 size,
                                               bool has_copy_at_address)
{
    __u64 large = process->last_large_free;
    if (large == address || large - address < size) {
        process->last_large_free = 0;
        return large;
    }
    return has_copy_at_address ? address : 0;
}

/* Logs a block that is being handed out. `is_link_read` says that compare_with_copy() has left that in the
 * thread's frames. It is a global function so that the verifier follows its branches only once. */
__noinline int log_allocation(thread_handle given_thread, __u64 address, __u64 has_link, __u64 is_link_read)
{
    struct thread *thread = THREAD_FROM(given_thread);
    if (!thread)
        return 0;
    __u64 *link = &thread->frames[NOW_AT];
    bool is_seen = has_link && (is_link_read || !hw_read_memory(link, HW_WORD, address));
    return log_link(HANDLE(thread), is_seen ? address | HW_LOGGED_SEEN : address, *link);
}

/* A child of vfork allocates in its parent's heap, but notes go by process. The parent would later compare
 * the block with a copy from before the child had it. */
static __always_inline void forget_owners_note(struct hw_freed *tables, const struct hw_process *process,
                                               __u64 address)
{
    if (process->memory_owner)
        *note_of(tables, hw_block_key(process->memory_owner, address)) = 0;
}

/* Checks the memory that an allocation has returned against its copy, and gives the new block a note. */
static __always_inline void note_allocation(const struct hit *hit, const struct call *call, __u64 address)
{
    struct thread *thread = hit->thread;
    struct hw_freed *tables = freed_tables();
    if (!tables)
        return;
    forget_owners_note(tables, hit->process, address);
    __u64 key = hw_block_key(thread->pid, address);
    __u64 *stored_note = note_of(tables, key);
    __u64 reused = find_reused_block(hit->process, address, call->size, hw_note_is_copied(*stored_note, key));
    thread->compares_chunk = call->flags & HW_SITE_CHUNKS;

    /* If the last block here had no spare bytes and has overflowed into a free one, its contents are all that
     * tells this from a write after free. The new owner is about to replace them. */
    __u64 old_size = *stored_note & HW_NOTE_SIZE;
    bool may_have_had_no_spare = !thread->compares_chunk && old_size % HW_WORD == 0;
    if (may_have_had_no_spare && hw_note_is_copied(*stored_note, key))
        check_link_of_free_block(HANDLE(thread), HANDLE(hit->process), address + old_size, 0);

    /* calloc and realloc have overwritten the old bytes by now. */
    bool keeps_old_bytes = call->role == HW_ROLE_ALLOC && !call->clears;
    bool has_compared = reused && keeps_old_bytes &&
                        compare_with_copy(HANDLE(thread), HANDLE(hit->process), reused,
                                          address + call->size - reused, call->stack_hash);
    if (call->logs_links) {
        bool has_link = keeps_old_bytes && call->size <= HW_LARGEST_LINKED_BLOCK;
        log_allocation(HANDLE(thread), address, has_link, has_compared && reused == address);
    }
    /* That read has begun elsewhere, and so has taken in other bytes than the spare ones. */
    if (reused != address)
        thread->has_spare_word = false;
    *stored_note = hw_note_tag(key) | hw_size_for_note(call->size);
}
