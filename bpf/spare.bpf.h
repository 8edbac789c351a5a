/* Finding overflows into a block's spare bytes (allocators/spare.h). They are noted when the block is handed
 * out, and compared at its free. A difference is sent to userspace, which judges it.
 *
 * A read of the target costs more than all the rest. So each check has two steps. The first sets the thread's
 * `spare`, which tells the reads of freed.bpf.h and heap.bpf.h to take in those bytes too. The second
 * reads them itself only if none of those has. */
#pragma once

#include "allocators/spare.h"
#include "calls.bpf.h"

/* A read of a page that was never touched takes a fault, and fails. After so many failures in a row, a thread
 * tries only one read in so many. */
#define FAILED_READS_TOLERATED 32
/* A thread waits while userspace looks into a change, but only so often in one process. After that it has
 * either been accused already, or its size classes are not as guessed. Only sure bytes are watched then. */
#define MAX_SPARE_PAUSES 32
/* One size query in so many allocations adds about 5% to the cost of tracing them. */
#define ALLOCATIONS_PER_SIZE_QUERY 8
/* The traps of so many take about as long as removing their probe and putting it back. */
#define EXCESS_SIZE_QUERIES 4096
/* A read that is made for a copy has room for so many bytes of the block. */
#define LONGEST_SHARED_READ (HW_COPIED_BYTES + HW_WORD)

/* NULL if blocks are not being checked. */
static __always_inline struct hw_freed *freed_tables(void)
{
    __u32 zero = 0;
    return checks_freed_blocks ? bpf_map_lookup_elem(&freed, &zero) : NULL;
}

/* The place for a block's note, which may hold another block's. */
static __always_inline __u64 *note_of(struct hw_freed *tables, __u64 key)
{
    return freed_word(tables, hw_note_index(key), 1);
}

/* The same for its spare bytes. */
static __always_inline struct hw_spare *spare_of(struct hw_freed *tables, __u64 key)
{
    const __u64 words = sizeof(struct hw_spare) / HW_WORD;
    const __u64 first = __builtin_offsetof(struct hw_freed, spares) / HW_WORD;
    return (struct hw_spare *)freed_word(tables, first + words * hw_spare_index(key), words);
}

/* Whether to do without a read. It counts one that it skips as another failure. */
static __always_inline bool skips_read_after_failures(__u8 *failures)
{
    if (*failures < FAILED_READS_TOLERATED)
        return false;
    *failures = FAILED_READS_TOLERATED + (*failures + 1) % FAILED_READS_TOLERATED;
    return *failures != FAILED_READS_TOLERATED;
}

/* `facts` are those of a seal, or 0 if the block has no spare bytes. */
static __always_inline void want_spare_bytes(struct thread *thread, __u64 facts)
{
    thread->spare.seal = facts;
    thread->has_spare_word = false;
}

/* Where the wanted bytes end, counted from the block's start; or 0. */
static __always_inline __u64 spare_end(const struct thread *thread)
{
    return hw_spare_size(thread->spare.seal) + hw_spare_count(thread->spare.seal);
}

/* How much of a block to read in place of `length` bytes, so as to get its spare bytes too. */
static __always_inline __u64 length_with_spare_bytes(const struct thread *thread, __u64 length)
{
    __u64 end = spare_end(thread);
    if (end > length && end <= LONGEST_SHARED_READ)
        length = end;
    /* This bound always holds, but the verifier has to see it. */
    barrier_var(length);
    return length > LONGEST_SHARED_READ ? LONGEST_SHARED_READ : length;
}

/* To be called after such a read has put a block's bytes at `bytes`. What is kept is the word that ends with
 * the last watched byte, since a word that began with the first might reach into another page. */
static __always_inline void keep_spare_word(struct thread *thread, const void *bytes)
{
    __u64 start = spare_end(thread) - HW_WORD;
    barrier_var(start);
    if (start > LONGEST_SHARED_READ - HW_WORD)
        return;
    thread->spare_word = *(const __u64 *)((const char *)bytes + start);
    thread->has_spare_word = true;
}

enum spare_read {
    SPARE_READ,
    SPARE_ABSENT, /* their page is not resident */
    SPARE_SKIPPED,
};

static __always_inline enum spare_read read_spare_word(struct thread *thread, __u64 address)
{
    if (thread->has_spare_word)
        return SPARE_READ;
    if (skips_read_after_failures(&thread->failed_spare_reads))
        return SPARE_SKIPPED;
    if (hw_read_memory(&thread->spare_word, HW_WORD, address + spare_end(thread) - HW_WORD)) {
        thread->failed_spare_reads++;
        return SPARE_ABSENT;
    }
    thread->failed_spare_reads = 0;
    return SPARE_READ;
}

/* The watched bytes, the first as the lowest. */
static __always_inline __u64 watched_bytes(const struct thread *thread)
{
    __u64 count = hw_spare_count(thread->spare.seal);
    return thread->spare_word >> (8 * (HW_WORD - count) % 64);
}

/* Returns whether the process asks for usable sizes so often that userspace should hear of it: see
 * trace/heap/size_queries.h. Each query raises a score, and each allocation lowers it. Threads may overwrite
 * each other's changes, which only moves that moment a little. */
static __always_inline bool count_size_query(struct hw_process *process)
{
    __u32 score = process->size_query_score + ALLOCATIONS_PER_SIZE_QUERY;
    bool is_too_often = score >= EXCESS_SIZE_QUERIES * ALLOCATIONS_PER_SIZE_QUERY;
    process->size_query_score = is_too_often ? 0 : score;
    return is_too_often;
}

static __always_inline void lower_size_query_score(struct hw_process *process)
{
    __u32 score = process->size_query_score;
    if (score)
        process->size_query_score = score - 1;
}

/* The first step for a new block. This and the other global functions here are that so that the verifier goes
 * through them only once. */
__noinline int plan_spare_bytes(thread_handle given_thread, process_handle given_process, __u64 address,
                                __u64 size, __u64 rule)
{
    struct thread *thread = THREAD_FROM(given_thread);
    struct hw_process *process = PROCESS_FROM(given_process, thread);
    if (!thread || !process)
        return 0;
    lower_size_query_score(process);
    __u64 count = 0;
    if (size <= HW_SPARE_MAX_SIZE && address % HW_WORD == 0)
        count = process->spare_pauses < MAX_SPARE_PAUSES ? hw_watched_spare_bytes(rule, size)
                                                         : hw_sure_spare_bytes(rule, size);
    want_spare_bytes(thread, count ? hw_spare_facts(size, count, rule) : 0);
    return 0;
}

/* The second step for a new block, which must have been given its note. */
__noinline int note_spare_bytes(thread_handle given_thread, __u64 address)
{
    struct thread *thread = THREAD_FROM(given_thread);
    struct hw_freed *tables = freed_tables();
    if (!tables || !thread)
        return 0;
    enum spare_read result = read_spare_word(thread, address);
    if (result == SPARE_SKIPPED)
        return 0;
    __u64 size = hw_spare_size(thread->spare.seal);
    __u64 bytes = result == SPARE_READ ? watched_bytes(thread) : 0;
    __u64 facts = thread->spare.seal | (result == SPARE_ABSENT ? HW_SPARE_WAS_ABSENT : 0);
    __u64 key = hw_block_key(thread->pid, address);
    *spare_of(tables, key) =
        (struct hw_spare){.seal = hw_spare_seal(thread->pid, address, facts, bytes), .bytes = bytes};
    __u64 first_byte = bytes & 0xff;
    *note_of(tables, key) =
        hw_note_tag(key) | hw_size_for_note(size) | HW_NOTE_HAS_SPARE | (first_byte << HW_NOTE_SPARE_SHIFT);
    return 0;
}

/* The first step for a block that is being freed. */
static __always_inline void recall_spare_bytes(struct thread *thread, __u64 address, __u64 note)
{
    want_spare_bytes(thread, 0);
    struct hw_freed *tables = freed_tables();
    if (!tables || !hw_note_has_spare_bytes(note))
        return;
    thread->spare = *spare_of(tables, hw_block_key(thread->pid, address));
    if (!hw_spare_belongs_to(&thread->spare, thread->pid, address))
        want_spare_bytes(thread, 0);
}

/* The second step for such a block. If its spare bytes have changed, this sends an HW_SPARE_CHANGED, which
 * leaves the thread's own record alone. Returns whether the thread should wait at the free that follows. */
__noinline int compare_spare_bytes(thread_handle given_thread, process_handle given_process, __u64 address)
{
    struct thread *thread = THREAD_FROM(given_thread);
    struct hw_process *process = PROCESS_FROM(given_process, thread);
    if (!thread || !process || read_spare_word(thread, address) != SPARE_READ)
        return false;
    __u64 now = watched_bytes(thread);
    if (now == thread->spare.bytes || !hw_spare_difference(&thread->spare, now))
        return false;

    struct hw_record *record =
        bpf_ringbuf_reserve(&ring, sizeof(*record) + sizeof(struct hw_spare_change), 0);
    if (!record) {
        count_loss(process);
        return false;
    }
    fill_record(record, process, HW_SPARE_CHANGED);
    record->pid = thread->pid;
    record->tid = thread->tid;
    record->block.address = address;
    *(struct hw_spare_change *)(record + 1) = (struct hw_spare_change){thread->spare, now};
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
    if (process->spare_pauses >= MAX_SPARE_PAUSES)
        return false;
    process->spare_pauses++;
    return true;
}

/* A program that has asked for a block's usable size may use all of it. */
static __always_inline void forget_spare_bytes(const struct thread *thread, __u64 address)
{
    struct hw_freed *tables = freed_tables();
    if (!tables)
        return;
    struct hw_spare *spare = spare_of(tables, hw_block_key(thread->pid, address));
    if (hw_spare_belongs_to(spare, thread->pid, address))
        spare->seal = 0;
}
