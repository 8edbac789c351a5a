/* What BPF relies on us to remember of a process's stacks, so that it can send less. */
#pragma once

#include "base/map.h"
#include "examine/python_objects.h"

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

struct stack_cache {
    struct epoch *epochs[EPOCHS_KEPT]; /* the newest first */
    bool shares_epoch;                 /* with a parent or a child */
    struct map python_calls;           /* by tid, until the thread's next record */
};

struct epoch *stack_cache_epoch(struct stack_cache *cache, uint32_t id);
void stack_cache_inherit(struct stack_cache *child, struct stack_cache *parent, uint32_t epoch);
python_calls stack_cache_take_calls(struct stack_cache *cache, uint32_t tid);
void stack_cache_free(struct stack_cache *cache);
