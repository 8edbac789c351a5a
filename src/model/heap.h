/* The lifetime of blocks: what an allocation and a free do to a ledger, the history and the profile.
 *
 * A *lifetime* is one block from its allocation to its free. The ledger has only the latest block at each
 * address. The *history* keeps the lifetimes that ended most recently, so that a stale pointer can be traced
 * to an earlier block. They are numbered from 1 as they end, and 0 is none.
 *
 * Each address space owns a `struct heap`. All share the model's `struct heap_history`, whose ring of
 * finished lifetimes has a fixed size however many processes there are. Forked processes use the same
 * addresses, so a process must never be shown another's lifetimes. Each lifetime therefore links to the one
 * that ended before it in the same heap, and a child starts from its parent's latest:
 *
 *     1 <- 2 <- 4 <- 7      the parent
 *          ^
 *          +--- 3 <- 5 <- 6 a child that was forked after the second free */
#pragma once

#include "model/catalog.h"
#include "model/event.h"
#include "model/ledger.h"
#include "model/profile.h"

/* These bound the memory that the past takes. A ledger keeps up to twice FREED_BLOCKS_KEPT freed blocks. */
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
    uint32_t previous_in_heap;        /* the lifetime that ended before this one, at any address */
    uint32_t allocations_before_free; /* the history's `allocation_count` then, cut to 32 bits */
};

/* One entry in the ring of recent allocations. It is just enough for block_choice.h to count them. */
struct past_allocation {
    uint32_t key; /* see past_allocation_key() */
    uint32_t stack;
};

/* Forked processes allocate the same addresses from the same stacks, so the thread is part of the key. */
static inline uint32_t past_allocation_key(uint64_t address, const struct block *block)
{
    return (uint32_t)address ^ (uint32_t)hash_word(block->tid);
}

/* What all heaps share. Zeroed, it is empty. The rings are allocated at their first use. */
struct heap_history {
    struct profile profile;
    struct lifetime *lifetimes;          /* a ring of LIFETIMES_KEPT, indexed by number */
    uint32_t last_lifetime;              /* the number of the latest, in any heap */
    struct past_allocation *allocations; /* a ring of ALLOCATIONS_KEPT */
    uint64_t allocation_count;           /* of all that have ever been put into that ring */
    struct map alignments; /* by stack + 1: the binary logarithm of its aligned blocks' alignment */
};

/* A set of allocators is an array of words, with a bit for each id. */
#define ALLOCATOR_SET_WORDS ((MAX_ALLOCATORS + 1) / 64)

static inline bool allocator_set_has(const uint64_t *set, uint32_t allocator)
{
    return (set[allocator / 64] >> (allocator % 64)) & 1;
}

/* What calls that we cannot follow may have done to a heap. See enum unseen_effect. */
struct unseen_work {
    uint64_t did_anything[ALLOCATOR_SET_WORDS]; /* allocators that may have allocated and freed any block */
    uint64_t freed[ALLOCATOR_SET_WORDS];        /* allocators that may have freed any block */
    uint32_t reused_by;    /* the allocator that last may have handed out its freed blocks again */
    uint32_t reused_up_to; /* the latest lifetime that had ended by then, or 0 if that never happened */
};

/* Zeroed, it is empty and incomplete. */
struct heap {
    struct ledger ledger;
    struct unseen_work unseen;
    size_t freed_blocks;    /* how many of the ledger's blocks are freed */
    uint32_t last_lifetime; /* the latest that ended here, or in an ancestor before the fork */
    uint64_t live_bytes;    /* of its own blocks, not inherited ones */
    bool is_complete;       /* every block that was ever allocated is still on record */
};

void heap_history_free(struct heap_history *history);
/* Returns the lifetime with this number, or NULL once it has dropped out of the history. */
const struct lifetime *heap_find_lifetime(const struct heap_history *history, uint32_t number);
/* Goes through one heap's lifetimes, inherited ones too, from the newest to the oldest. Start with NULL. */
const struct lifetime *heap_older_lifetime(const struct heap *heap, const struct heap_history *history,
                                           const struct lifetime *newer);
/* A tick is a time in units of TICK, cut to 32 bits, so it wraps after five days. This returns the latest
 * time up to `now` that has the tick. */
uint64_t heap_time_of(uint32_t tick, uint64_t now);

/* These two record an allocation and a free. `is_unsure` says that a call of which we saw only half may be
 * running in another thread, so that the block must not be the ground for a finding. */
void heap_allocate(struct heap *heap, struct heap_history *history, const struct event *event,
                   bool is_unsure);
void heap_release(struct heap *heap, struct heap_history *history, const struct event *event, bool is_unsure);
/* Makes a freed block live again, as after a realloc that failed. One whose past is not known is removed. */
void heap_undo_release(struct heap *heap, struct heap_history *history, uint64_t address);
/* Removes the block at the address, live or freed, as if it had never been allocated. */
void heap_undo_allocation(struct heap *heap, struct heap_history *history, uint64_t address);
/* Applies an EVENT_UNSEEN_CALL or an EVENT_POOL_UNSEEN. */
void heap_note_unseen_call(struct heap *heap, struct heap_history *history, const struct event *event);

/* Whether a block that is on record as freed may have been allocated again unseen. */
bool heap_may_have_reused(const struct heap *heap, const struct block *block);
/* Whether the address, in a freed block or beside a live one, is surely no other block's.
 * `has_boundary_tags` is that trait of the guarded block's allocator. */
bool heap_is_stray_access(const struct heap *heap, struct located_block guarded, uint64_t address,
                          bool has_boundary_tags);
/* Returns the alignment that an aligned operator new asked for, or 0 if that is not known. */
uint64_t heap_alignment_of(const struct heap_history *history, const struct block *block);

/* Overwrites `child` with a heap that has inherited all of the parent's blocks, and has none of its own. */
void heap_fork(struct heap *child, struct heap *parent);
/* For a fork after which it is unknown what blocks the child has. Its heap is empty and incomplete. */
void heap_fork_without_blocks(struct heap *child, const struct heap *parent);
/* Empties the heap, which is then incomplete. Its own live blocks leave the profile as `end` says. */
void heap_close(const struct catalog *catalog, struct heap *heap, struct heap_history *history,
                enum block_end end);
