/* What each allocator's walker can do, and the examination that it is a part of. */
#pragma once

#include "model/catalog.h"
#include "model/ledger.h"
#include "target/target.h"

struct heap_exam {
    const struct catalog *catalog;
    const struct ledger *ledger;
    struct target *memory;
    uint64_t deadline;
    uint64_t focus;   /* the block in the paused thread's hands: no other thread changes its header */
    uint64_t damaged; /* the first of the allocator's bytes that cannot be right */
    uint64_t culprit; /* the block before them, if there is one */
};

struct heap_walker {
    const char *allocator;
    /* Whether the allocator's bytes around a block are damaged. */
    bool (*check_block)(struct heap_exam *exam, uint64_t address, const struct block *block);
};

extern const struct heap_walker glibc_walker, musl_walker;

static inline bool heap_exam_is_from(const struct heap_exam *exam, const struct block *block,
                                     const char *allocator)
{
    return block && !block->is_partial &&
           !strcmp(catalog_allocator_name(exam->catalog, block->allocator), allocator);
}
