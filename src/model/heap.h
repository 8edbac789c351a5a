/* The lifetime of blocks: what an allocation and a free do to a ledger, the history and the profile.
 *
 * Each address space has a `struct heap`. All of them share one `struct heap_history`, whose ring of finished
 * lifetimes has a fixed size however many processes there are. Forked processes use the same addresses, so a
 * process must never be shown another's lifetimes. Each lifetime therefore links to the one that ended before
 * it in the same heap, and a child starts from its parent's latest:
 *
 *     1 <- 2 <- 4 <- 7      the parent
 *          ^
 *          +--- 3 <- 5 <- 6 a child that was forked after the second free */
#pragma once

#include "model/catalog.h"
#include "model/event.h"
#include "model/ledger.h"
#include "model/profile.h"

/* The caps on memory for the past. A ledger keeps between one and two times FREED_BLOCKS_KEPT. */
#define FREED_BLOCKS_KEPT (1U << 19)
#define LIFETIMES_KEPT (1U << 16)
#define ALLOCATIONS_KEPT (1U << 19)

/* A block from its allocation to its free. Ticks wrap: see heap_time_of(). */
struct lifetime {
    uint64_t address;
    struct block block; /* as it was while live; its `lifetime` is the one before this at the address */
    uint32_t number;
    uint32_t free_stack;
    uint32_t free_tid;
    uint32_t free_tick;
    uint32_t previous_in_heap; /* the lifetime that ended before this one, at any address */
};

struct past_allocation {
    uint32_t key; /* see past_allocation_key() */
    uint32_t stack;
};

/* Forked processes allocate the same addresses from the same stacks, so the thread is part of the key. */
static inline uint32_t past_allocation_key(uint64_t address, const struct block *block)
{
    return (uint32_t)address ^ (uint32_t)hash_word(block->tid);
}

/* What all heaps share. Zeroed, it is empty. */
struct heap_history {
    struct profile profile;
    struct lifetime *lifetimes;
    uint32_t last_lifetime;
    struct past_allocation *allocations; /* the latest, to tell which of its stack's a block is */
    uint64_t allocation_count;
    struct map alignments; /* stack + 1, to the logarithm that all its aligned blocks had, or to UINT8_MAX */
};

/* What calls that we cannot follow have done to a heap. The sets have a bit for each allocator. */
struct unseen_work {
    uint64_t did_anything[(MAX_ALLOCATORS + 1) / 64];
    uint64_t freed[(MAX_ALLOCATORS + 1) / 64];
    uint32_t reused_by, reused_up_to; /* an allocator, and the latest lifetime that had ended by then */
};

static inline bool allocator_set_has(const uint64_t *set, uint32_t allocator)
{
    return set[allocator / 64] >> allocator % 64 & 1;
}

struct heap {
    struct ledger ledger;
    struct unseen_work unseen;
    size_t freed_blocks;
    uint32_t last_lifetime; /* the latest that ended here, or in an ancestor before the fork */
    uint64_t live_bytes;    /* of its own blocks, not inherited ones */
    bool is_complete;       /* every block that was ever allocated is still on record */
};

void heap_history_free(struct heap_history *history);
/* NULL once it has dropped out of the history. */
const struct lifetime *heap_find_lifetime(const struct heap_history *history, uint32_t number);
/* Goes through one heap's lifetimes, inherited ones too, from the newest to the oldest. Start with NULL. */
const struct lifetime *heap_older_lifetime(const struct heap *heap, const struct heap_history *history,
                                           const struct lifetime *newer);
uint64_t heap_time_of(uint32_t tick, uint64_t now);

void heap_allocate(struct heap *heap, struct heap_history *history, const struct event *event,
                   bool is_unsure);
void heap_release(struct heap *heap, struct heap_history *history, const struct event *event, bool is_unsure);
void heap_undo_release(struct heap *heap, struct heap_history *history, uint64_t address);
void heap_undo_allocation(struct heap *heap, struct heap_history *history, uint64_t address);
void heap_note_unseen_call(struct heap *heap, struct heap_history *history, const struct event *event);
/* Whether a block that is on record as freed may have been allocated again unseen. */
bool heap_may_have_reused(const struct heap *heap, const struct block *block);
/* Whether the address, in a freed block or beside a live one, is surely no other block's.
 * `has_boundary_tags` is that trait of the guarded block's allocator. */
bool heap_is_stray_access(const struct heap *heap, struct located_block guarded, uint64_t address,
                          bool has_boundary_tags);
/* What an aligned new asked for, or 0 if that is not known. */
uint64_t heap_alignment_of(const struct heap_history *history, const struct block *block);

void heap_fork(struct heap *child, struct heap *parent);
/* For a fork after which it is unknown what blocks the child has. */
void heap_fork_without_blocks(struct heap *child, const struct heap *parent);
/* Empties the heap, which is then incomplete. */
void heap_close(struct heap *heap, struct heap_history *history, enum block_end end);
