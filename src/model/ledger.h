/* The blocks of one address space, live and freed, by address.
 *
 * Blocks are kept in small sorted arrays, one for each 16 KiB of addresses. So growth never copies more
 * than one array, neighbours are at hand, and a fork shares every array until one side changes it. */
#pragma once

#include "base/map.h"

#define BLOCK_MAX_SIZE ((1ULL << 40) - 1)
#define GENERATION_BITS 4

struct block {
    uint64_t size : 40;
    uint64_t offset : 14; /* in its region; the ledger's own */
    uint64_t api : 3;
    uint64_t is_freed : 1;
    uint64_t is_unsure : 1;                /* a call that we saw only half of may have changed it */
    uint64_t is_partial : 1;               /* only its free was seen */
    uint64_t generation : GENERATION_BITS; /* of the ledger that it was allocated in */
    uint32_t stack;
    union {
        uint32_t tick;       /* while live: when it was allocated */
        uint32_t free_stack; /* once freed */
    };
    uint32_t tid : 22;
    uint32_t allocator : 10;
    uint32_t lifetime; /* in the history: the latest finished lifetime at this address */
};

struct region;

struct ledger {
    struct map regions;
    u64_vec huge; /* sorted addresses of live blocks that reach too far to find by looking back */
    uint64_t cached_key;
    struct region *cached_region; /* never a shared one */
    uint8_t generation;           /* higher than that of any block that it has inherited */
};

/* A zeroed ledger is empty. */
void ledger_clear(struct ledger *ledger);
void ledger_fork(struct ledger *child, struct ledger *parent);

/* Pointers to blocks are good until the ledger next changes. */
const struct block *ledger_find(const struct ledger *ledger, uint64_t address);
struct block *ledger_edit(struct ledger *ledger, uint64_t address);
/* A new block is zeroed. */
struct block *ledger_put(struct ledger *ledger, uint64_t address, bool *is_new);
void ledger_remove(struct ledger *ledger, uint64_t address);
/* To be called when a block starts and stops being live. */
void ledger_track_extent(struct ledger *ledger, uint64_t address, uint64_t size, bool is_live);

struct located_block {
    uint64_t address;
    const struct block *block; /* NULL if there is none */
};

/* The live block with `address` in it, but not at its start. */
struct located_block ledger_find_container(const struct ledger *ledger, uint64_t address);
/* Whether a live block starts at `address` or has it inside. */
bool ledger_is_live_at(const struct ledger *ledger, uint64_t address);
/* The nearest block that starts before `address`, within a megabyte. */
struct located_block ledger_find_before(const struct ledger *ledger, uint64_t address, bool only_live);

/* Visits stop when the visitor returns false. */
typedef bool block_visitor(void *context, uint64_t address, const struct block *block);
void ledger_visit_in_order(const struct ledger *ledger, block_visitor *visit, void *context);
/* In any order, and may leave out blocks that are unchanged since the ledger was forked. */
void ledger_visit_own(const struct ledger *ledger, block_visitor *visit, void *context);
/* Removes the blocks for which `keep` returns false. */
void ledger_filter(struct ledger *ledger, block_visitor *keep, void *context);
