/* What each allocator's walker can do, and the examination that it is a part of. */
#pragma once

#include "examine/process.h"
#include "freed.h"
#include "model/model.h"

struct damage {
    uint64_t address; /* 0 if there is none */
    uint64_t block, other_block;
    uint32_t lifetime; /* of a freed block */
    enum damage_cause cause;
    enum evidence evidence;
};

struct heap_exam {
    const struct catalog *catalog;
    const struct heap_history *history;
    const struct space *space;
    const struct ledger *ledger;
    const struct image *image;
    const struct odd_links *odd_links;
    uint32_t aligned_after, first_small_call_after;
    bool is_other_thread_cutting;
    const struct hw_freed *copies; /* BPF's, or NULL */
    struct target *memory;
    uint64_t deadline;
    uint64_t focus; /* the block in the thread's hands: no other thread changes its header */
    uint32_t tid;
    uint64_t thread_pointer;
    bool is_in_allocator;
    uint64_t bad_pointer; /* that the thread has faulted on, or 0 */
    struct damage damage;
};

/* Each function may be NULL. It returns whether it has found damage, and then fills that in. */
struct heap_walker {
    const char *allocator;
    uint8_t link_size;   /* what it writes at the start of any freed block */
    uint8_t header_size; /* 0 if one block may start where another ends */
    /* The allocator's bytes on both sides of a block that the ledger knows. */
    bool (*check_block)(struct heap_exam *exam, uint64_t address, const struct block *block);
    /* Those of every block, with no help from the ledger. */
    bool (*walk_blocks)(struct heap_exam *exam);
    bool (*check_free_lists)(struct heap_exam *exam);
};

extern const struct heap_walker glibc_walker, musl_walker, tcmalloc_walker, mimalloc_walker, jemalloc_walker;

static inline bool heap_exam_is_from(const struct heap_exam *exam, const struct block *block,
                                     const char *allocator)
{
    return block && !block->is_partial &&
           !strcmp(catalog_allocator_name(exam->catalog, block->allocator), allocator);
}

static inline bool heap_exam_can_read(const struct heap_exam *exam, uint64_t address)
{
    return target_read(exam->memory, address, &(uint8_t){0}, 1);
}
