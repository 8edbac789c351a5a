/* Writes to freed blocks. A block is copied at its free and compared when it is handed out again. Userspace
 * judges each difference, since the allocator and other blocks may have had the memory meanwhile. */
#pragma once

#include "calls.bpf.h"

#define LARGEST_CACHED_CHUNK 1024
#define LEAST_MAPPED_CHUNK (128 << 10)
#define LEAST_POINTER 0x10000
#define MOST_LINK_VOTES 16
/* A read of a page that was never touched takes a fault. Where most fail, few are tried. */
#define FAILED_COPIES_TOLERATED 32
#define NOW_AT (HW_BYTES_BEFORE / 8)

_Static_assert(NOW_AT + HW_COPIED_BYTES / 8 + 1 <= HW_LAST_WALK_AT,
               "a comparison leaves the last walk alone");

static __always_inline struct hw_freed *freed_tables(void)
{
    __u32 zero = 0;
    return checks_freed_blocks ? bpf_map_lookup_elem(&freed, &zero) : NULL;
}

static __always_inline __u64 *note_of(struct hw_freed *tables, __u64 key)
{
    return freed_word(tables, hw_note_index(key), 1);
}

static __always_inline __u64 *copy_of(struct hw_freed *tables, __u64 note)
{
    __u64 index = hw_copy_index(note);
    barrier_var(index);
    return freed_word(tables, HW_NOTES + (index < HW_COPY_WORDS ? index : 0), HW_COPY_SLOT(HW_COPIED_BYTES));
}

/* A live block's note, as it is once the block has a copy. The slot that the thread has last emptied is still
 * in the processor's caches, where any other costs more than the copy does. */
static __always_inline __u64 choose_slot(struct thread *thread, __u64 key, __u64 note)
{
    __u16 *emptied = &thread->emptied_slots[hw_copy_size_class(note)];
    __u64 slot = *emptied ? *emptied - 1 : hw_own_slot(key);
    *emptied = 0;
    return note | HW_NOTE_COPIED | slot << HW_NOTE_SLOT_SHIFT;
}

static __always_inline __u64 bounded_copy_size(__u64 size)
{
    size = hw_copied_size(size);
    barrier_var(size);
    return size > HW_COPIED_BYTES ? HW_COPIED_BYTES : size;
}

/* 0 if there is none. */
static __always_inline __u64 read_note(const struct hit *hit, __u64 address)
{
    struct hw_freed *tables = freed_tables();
    __u64 key = hw_block_key(hit->thread->pid, address), note = tables ? *note_of(tables, key) : 0;
    return (note & HW_NOTE_TAG) == hw_note_tag(key) ? note : 0;
}

/* For a block that has this note. A size of 0 makes no copy. */
static __always_inline void note_free(const struct hit *hit, __u64 address, __u64 note, __u64 size)
{
    struct thread *thread = hit->thread;
    struct hw_freed *tables = freed_tables();
    if (tables)
        *note_of(tables, hw_block_key(thread->pid, address)) = 0;
    if (!tables || !size ||
        (thread->failed_copies >= FAILED_COPIES_TOLERATED &&
         ++thread->failed_copies % FAILED_COPIES_TOLERATED))
        return;
    __u64 key = hw_block_key(thread->pid, address);
    note = choose_slot(thread, key, note);
    __u64 *copy = copy_of(tables, note);
    if (!claim_copy(copy))
        return;
    bool is_read = !hw_read_memory(copy + HW_COPY_BYTES_AT, bounded_copy_size(size), address);
    release_copy(copy, is_read ? key : 0);
    thread->failed_copies = is_read ? 0 : thread->failed_copies + 1;
    if (!is_read)
        return;
    *note_of(tables, key) = note;
    if (size > LARGEST_CACHED_CHUNK)
        hit->process->last_large_free = address;
}

static __always_inline bool is_link(__u64 word, __u64 alignment)
{
    return !word || (word % alignment == 0 && word - LEAST_POINTER < HIGHEST_USER_ADDRESS);
}

static __always_inline bool has_mangled_links(const struct hw_process *process)
{
    return process->mangled_link_votes > 0;
}

/* What another block has left in the memory can look like either kind of link, so no single one decides. */
static __always_inline int vote_on_links(__s32 votes, const __u64 *now, const __u64 *before, __u64 address)
{
    __u64 mask = address >> 12;
    if (votes >= MOST_LINK_VOTES || now[0] == before[0])
        return 0;
    if (now[0] == mask || (now[0] % 8 && is_link(now[0] ^ mask, 16)))
        return 1;
    bool looks_plain = mask % 16 && is_link(now[0], 16) && (!now[1] || now[1] == before[1]);
    return looks_plain && votes > -MOST_LINK_VOTES ? -1 : 0;
}

/* The first word is most often the allocator's link to the next free block. */
static __always_inline bool has_odd_link(const struct hw_process *process, const __u64 *now,
                                         const __u64 *before, __u64 address, __u64 size, bool is_glibc)
{
    if (!is_glibc)
        return now[0] != before[0] && !is_link(now[0], 8);
    /* One bad link in sixteen is aligned by chance, but then seldom points at memory that is anywhere near.
     */
    __u64 link = now[0] ^ address >> 12;
    if (!link || (is_link(link, 16) && (link >> 32 == address >> 32 || link >> 40)))
        return false;
    /* In a thread's cache, where links are mangled, the second word has a key or has just been cleared. */
    if (has_mangled_links(process) && size <= LARGEST_CACHED_CHUNK &&
        (!now[0] || (size > 8 && (!now[1] || (!is_link(now[1], 8) && now[1] != before[1])))))
        return true;
    /* A bin's own address need not be aligned as a chunk is. */
    return now[0] != before[0] && !is_link(now[0], 8);
}

/* Behind the record come the bytes before the block, its bytes now, and as many from the copy. */
static __always_inline void send_change(const struct hit *hit, const __u64 *copy, __u64 address, __u64 size,
                                        __u64 stack_hash)
{
    struct thread *thread = hit->thread;
    __u64 length = bounded_copy_size(size);
    thread->last_walk.count = 0;
    /* The page before may never have been touched. */
    if (hw_read_memory(thread->frames, HW_BYTES_BEFORE, address - HW_BYTES_BEFORE))
        hw_read_memory(&thread->frames[NOW_AT - 1], 8, address - 8);
    bpf_probe_read_kernel((char *)&thread->frames[NOW_AT] + length, length, copy + HW_COPY_BYTES_AT);
    /* Another block may have taken the place meanwhile. */
    if (*(const volatile __u64 *)copy != hw_block_key(thread->pid, address))
        return;
    struct hw_record *record = begin_record(hit, HW_CHANGED, 0, address, size);
    record->stack_hash = stack_hash;
    record->flags = has_mangled_links(hit->process) ? HW_MANGLED_LINKS : 0;
    send_rare_bytes(HANDLE(thread), HANDLE(hit->process), sizeof(*record) + HW_BYTES_BEFORE + 2 * length);
}

/* From the third word on. It goes four at a time, and the last four may overlap those before. */
static __always_inline __u64 compare_words(const __u64 *a, const __u64 *b, __u64 length)
{
    __u64 difference = 0, words = length / 8;
    barrier_var(words);
    if (words < 6 || words > HW_COPIED_BYTES / 8)
        return (words > 2 ? a[2] ^ b[2] : 0) | (words > 3 ? a[3] ^ b[3] : 0) | (words > 4 ? a[4] ^ b[4] : 0);
#pragma unroll
    for (int i = 4; i > 0; i--)
        difference |= a[words - i] ^ b[words - i];
    for (__u64 i = 2; i < HW_COPIED_BYTES / 8 - 4 && i + 4 < words; i += 4)
        difference |= (a[i] ^ b[i]) | (a[i + 1] ^ b[i + 1]) | (a[i + 2] ^ b[i + 2]) | (a[i + 3] ^ b[i + 3]);
    return difference;
}

/* Uses up the thread's frames. Returns the byte behind the new block plus one, if that has been read too. It
 * is a global function so that the verifier goes through its loop once. */
__noinline int compare_with_copy(thread_handle given_thread, process_handle given_process, __u64 address,
                                 __u64 new_size, __u64 stack_hash)
{
    struct thread *thread = THREAD_FROM(given_thread);
    struct hw_process *process = PROCESS_FROM(given_process, thread);
    struct hw_freed *tables = freed_tables();
    if (!tables || !thread || !process)
        return 0;
    struct hit hit = {thread, process};
    bool is_glibc = thread->compares_glibc_block;
    __u64 key = hw_block_key(hit.thread->pid, address), *slot = note_of(tables, key), note = *slot,
          size = note & HW_NOTE_SIZE;
    const __u64 *copy = copy_of(tables, note), *now = &hit.thread->frames[NOW_AT];
    if (!hw_note_is_copied(note, key) || *copy != key)
        return 0;
    *slot = 0;
    /* A Python object's copy tells its type, even after its block has been handed out again. */
    thread->emptied_slots[hw_copy_size_class(note)] = process->python ? 0 : hw_note_slot(note) + 1;
    size = new_size < size ? new_size : size;
    __u64 length = bounded_copy_size(size), difference = 0;
    if (!length || hw_read_memory((void *)now, length + (is_glibc ? 8 : 0), address))
        return 0;
    barrier_var(new_size);
    int spare = new_size <= HW_COPIED_BYTES && new_size == size ? ((const __u8 *)now)[new_size] + 1 : 0;
    difference = compare_words(now, copy + HW_COPY_BYTES_AT, length);
    /* Sending a change overwrites what follows a short block's bytes. A word's vote does not judge itself. */
    int vote = is_glibc && size <= LARGEST_CACHED_CHUNK
                   ? vote_on_links(process->mangled_link_votes, now, copy + HW_COPY_BYTES_AT, address)
                   : 0;
    barrier_var(size);
    if (difference || (!is_glibc && size > 8 && now[1] != copy[HW_COPY_BYTES_AT + 1]) ||
        has_odd_link(hit.process, now, copy + HW_COPY_BYTES_AT, address, size, is_glibc))
        send_change(&hit, copy, address, size, stack_hash);
    if (vote)
        process->mangled_link_votes += vote;
    return spare;
}

static __always_inline void note_allocation(const struct hit *hit, const struct call *call, __u64 address)
{
    struct hw_freed *tables = freed_tables();
    if (!tables)
        return;
    __u64 key = hw_block_key(hit->thread->pid, address), *slot = note_of(tables, key), tag = hw_note_tag(key);
    __u64 compared = hw_note_is_copied(*slot, key) ? address : 0;
    /* A large block is often merged with the free one before it, and so is handed out from an earlier
     * address. Either way it is then forgotten, or a small block in its place would be taken for it. */
    __u64 large = hit->process->last_large_free;
    if (large == address || large - address < call->size) {
        hit->process->last_large_free = 0;
        compared = large;
    }
    bool is_glibc = hit->thread->compares_glibc_block = call->flags & HW_SITE_GLIBC_CHUNKS;
    __u64 spare = compared && call->role == HW_ROLE_ALLOC && !call->clears
                      ? compare_with_copy(HANDLE(hit->thread), HANDLE(hit->process), compared,
                                          address + call->size - compared, call->stack_hash)
                      : 0;
    /* The next header is on the same page or the next, and has been written. A mapped chunk has none. */
    if (is_glibc && call->size % 16 != 8 + 16 * (call->size < 24) && call->size < LEAST_MAPPED_CHUNK) {
        if (!spare && !hw_read_memory(hit->thread->scratch, 1, address + call->size))
            spare = (hit->thread->scratch[0] & 0xff) + 1;
        tag |= spare ? HW_NOTE_HAS_SPARE | ((spare - 1) & 0xff) << HW_NOTE_SPARE_SHIFT : 0;
    }
    *slot = tag | (call->size < HW_NOTE_SIZE ? call->size : HW_NOTE_SIZE);
}
