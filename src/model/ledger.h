/* The ledger: the blocks of one address space, live and freed, by address.
 *
 * The address space is divided into *regions* of 16 KiB. The blocks that start in one region lie in one small
 * array, sorted by address, and a map leads from the region's number to that array. So growth never copies
 * more than one array, and a block's neighbours are beside it.
 *
 * A fork copies only the map. Parent and child then share every region, and the first to change one makes its
 * own copy, much as the kernel does with pages:
 *
 *     parent's map      regions                child's map
 *       region 7 ---> [a b c] 2 references <--- region 7
 *       region 9 ---> [d e]   1 reference
 *                     [d e f] 1 reference  <--- region 9     copied when the child allocated f
 *
 * A *generation* tells a process's own blocks from those that it inherited. A child's ledger has a higher one
 * than its parent's, and a block has that of the ledger in which it was allocated.
 *
 * The ledger only stores blocks. What an allocation or a free does to one is in heap.h. A zeroed ledger is
 * empty. It owns its blocks, and a pointer to one is good until the ledger next changes. */
#pragma once

#include "base/map.h"

#define BLOCK_MAX_SIZE ((1ULL << 40) - 1)
#define GENERATION_BITS 4

/* There can be many millions of these, so they are packed into 24 bytes. */
struct block {
    uint64_t size : 40;   /* as the program asked for it */
    uint64_t offset : 14; /* from the start of its region; only the ledger sets this */
    uint64_t api : 3;     /* the enum api that allocated it */
    uint64_t is_freed : 1;
    uint64_t is_unsure : 1;                /* a call that we saw only half of may have changed it */
    uint64_t is_partial : 1;               /* only its free was seen, so it has no size, stack or thread */
    uint64_t generation : GENERATION_BITS; /* of the ledger that it was allocated in */
    uint32_t stack;                        /* of its allocation */
    union {
        uint32_t tick;       /* while live: when it was allocated */
        uint32_t free_stack; /* once freed */
    };
    uint32_t tid : 22; /* of the thread that allocated it */
    uint32_t allocator : 10;
    uint32_t lifetime; /* the number of the latest finished lifetime at this address: see heap.h */
};

struct region;

struct ledger {
    struct map regions;
    /* The sorted addresses of live blocks that are too large to be found by looking back from inside them. */
    u64_vec huge;
    /* The region that was changed last, which is never a shared one. A key of 0 means that there is none. */
    uint64_t cached_key;
    struct region *cached_region;
    uint8_t generation; /* higher than that of any block that it has inherited */
};

/* Removes every block. The ledger keeps its generation, and is fit for use. */
void ledger_clear(struct ledger *ledger);
/* Overwrites `child` with a ledger of the same blocks. Later changes to either do not show in the other. */
void ledger_fork(struct ledger *child, struct ledger *parent);

/* Returns the block that starts at `address`, live or freed, or NULL. */
const struct block *ledger_find(const struct ledger *ledger, uint64_t address);
/* The same, for a block that the caller may change. The next search for that address will be quick. */
struct block *ledger_edit(struct ledger *ledger, uint64_t address);
/* The same, but adds the block if there is none. A new block is zeroed, except for its offset. */
struct block *ledger_put(struct ledger *ledger, uint64_t address, bool *is_new);
/* There need not be a block at the address. */
void ledger_remove(struct ledger *ledger, uint64_t address);
/* Call this whenever a block starts or stops being live, or ledger_find_container() may miss a large one. */
void ledger_track_extent(struct ledger *ledger, uint64_t address, uint64_t size, bool is_live);

struct located_block {
    uint64_t address;
    const struct block *block; /* NULL if there is none */
};

/* Finds the live block that has `address` inside it, but not at its start. */
struct located_block ledger_find_container(const struct ledger *ledger, uint64_t address);
/* Finds the live block that starts at `address` or has it inside. */
struct located_block ledger_find_live(const struct ledger *ledger, uint64_t address);
/* Whether a live block starts at `address` or has it inside. */
bool ledger_is_live_at(const struct ledger *ledger, uint64_t address);
/* Finds the nearest block that starts before `address`. It looks back about a megabyte. */
struct located_block ledger_find_before(const struct ledger *ledger, uint64_t address, bool only_live);

/* A visitor must not change the ledger. A visit stops when it returns false. */
typedef bool block_visitor(void *context, uint64_t address, const struct block *block);
/* Visits every block, from the lowest address to the highest. */
void ledger_visit_in_order(const struct ledger *ledger, block_visitor *visit, void *context);
/* Visits, in any order, at least the blocks of the ledger's own generation. It skips regions that are as they
 * were inherited, so a short-lived child of a large process costs little. */
void ledger_visit_own(const struct ledger *ledger, block_visitor *visit, void *context);
/* Shows every block to `keep`, and removes those for which it returns false. */
void ledger_filter(struct ledger *ledger, block_visitor *keep, void *context);
