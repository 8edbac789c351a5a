/* What BPF relies on us to remember of a process's stacks, so that it can send less.
 *
 * A *code epoch* is a number that BPF and we give to a process's layout of code. It changes when an address
 * may come to mean something else, and every hash of a stack holds only within one. A forked child shares its
 * parent's epoch until either loads or unloads code. A zeroed cache is empty. */
#pragma once

#include "base/map.h"
#include "examine/python/python_objects.h"

/* Other threads' records may still carry an epoch that has just been replaced. */
#define EPOCHS_KEPT 4

/* All that is cached for one code epoch. */
struct epoch {
    uint32_t id;
    uint32_t references;       /* from stack caches */
    struct map stacks;         /* from BPF's hash to a struct record_stack */
    u64_vec unfinished;        /* a ring of the keys that are of unfinished walks, and serve only once */
    size_t unfinished_expired; /* how many of those have been overwritten */
    struct map python_code;    /* to a struct python_code, which the map owns */
    struct map python_frames;  /* to a frame of the catalog */
};

typedef VEC(struct hw_chunk) chunk_vec;

/* What a thread has sent ahead of the records that it belongs to. */
struct sent_ahead {
    python_calls calls;
    chunk_vec copies; /* of its next Python code object */
    chunk_vec stack;  /* its latest copy from within an open call: see stack_cache_complete_copy() */
};

struct stack_cache {
    struct epoch *epochs[EPOCHS_KEPT]; /* the newest first */
    bool shares_epoch;                 /* with a parent or a child */
    struct map sent_ahead;             /* by tid */
};

/* Returns the epoch with that id. If it is new, it is added empty, and the oldest may go. */
struct epoch *stack_cache_epoch(struct stack_cache *cache, uint32_t id);
/* Lets a child's empty cache share one epoch of its parent's. */
void stack_cache_inherit(struct stack_cache *child, struct stack_cache *parent, uint32_t epoch);
/* Returns the thread's, which is added if it is new. */
struct sent_ahead *stack_cache_sent_ahead(struct stack_cache *cache, uint32_t tid);
/* Returns the thread's latest Python frames. They stay the cache's. */
python_calls stack_cache_calls(const struct stack_cache *cache, uint32_t tid);
/* While a long call such as dlopen is open, the stack beyond it cannot change. So BPF copies that part only
 * once, and ends later copies at the slot of the call's return address. This returns `copy` with that part
 * added, if it lacks it. The result stays the cache's. */
chunk_vec stack_cache_complete_copy(struct stack_cache *cache, uint32_t tid, chunk_vec copy,
                                    uint64_t open_call_slot);
void stack_cache_forget_thread(struct stack_cache *cache, uint32_t tid);
/* Leaves it empty. */
void stack_cache_free(struct stack_cache *cache);
