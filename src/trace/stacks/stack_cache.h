/* What BPF relies on us to remember of a process's stacks, so that it can send less. */
#pragma once

#include "base/map.h"
#include "examine/python/python_objects.h"

#define EPOCHS_KEPT 4

/* The stacks that BPF sends as hashes, for as long as a process has that code epoch. */
struct epoch {
    uint32_t id;
    uint32_t references;
    struct map stacks;
    u64_vec unfinished; /* the keys that serve once */
    size_t unfinished_expired;
    struct map python_code, python_frames;
};

typedef VEC(struct hw_chunk) chunk_vec;

/* What a thread has sent ahead of the records that it belongs to. */
struct sent_ahead {
    python_calls calls;
    chunk_vec copies;
    chunk_vec stack; /* its latest copy from within an open call */
};

struct stack_cache {
    struct epoch *epochs[EPOCHS_KEPT]; /* the newest first */
    bool shares_epoch;                 /* with a parent or a child */
    struct map sent_ahead;             /* by tid */
};

struct epoch *stack_cache_epoch(struct stack_cache *cache, uint32_t id);
void stack_cache_inherit(struct stack_cache *child, struct stack_cache *parent, uint32_t epoch);
struct sent_ahead *stack_cache_sent_ahead(struct stack_cache *cache, uint32_t tid);
/* They stay the cache's. */
python_calls stack_cache_calls(const struct stack_cache *cache, uint32_t tid);
/* Adds what lies beyond an open call to a copy of the stack that ends there. The result stays the cache's. */
chunk_vec stack_cache_complete_copy(struct stack_cache *cache, uint32_t tid, chunk_vec copy,
                                    uint64_t open_call_slot);
void stack_cache_forget_thread(struct stack_cache *cache, uint32_t tid);
void stack_cache_free(struct stack_cache *cache);
