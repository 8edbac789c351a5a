/* Turning the stack that comes with a record into a stack of the catalog. It comes in one of three forms:
 *
 * - Only a hash, if BPF has sent that stack before. It is looked up in the process's stack_cache.h.
 * - The hash and the return addresses, the first time.
 * - The first addresses and a copy of the stack's memory, if BPF lacked an unwind rule. Then the walk is
 *   *unfinished*, and is finished here: by resumed_walk.h if the rule has been cached since, and otherwise by
 *   the unwinder, whose rules go to rule_cache.h.
 *
 * After the first time, BPF sends only the hash. So record_stack() must be called for every record with
 * frames, even one that is then dropped. The activity has no hooks for records, only the working memory. */
#pragma once

#include "trace/tracer.h"

enum free_caller {
    CALLED_BY_PROGRAM,
    /* The block may be one that the allocator made by inlined code, or has already been seen to free. */
    CALLED_BY_ALLOCATOR,
    /* As a thread ends, glibc passes the blocks of its tcache to free once more. */
    CALLED_TO_EMPTY_CACHE,
};

/* A stack, and what it says about the call. It fits in one word, which is how it is cached. */
struct record_stack {
    uint32_t stack;             /* its id in the catalog, or 0 */
    uint8_t api;                /* what the program called: malloc, new, new[] and so on */
    bool is_sized : 1;          /* that is an operator delete which takes the size */
    bool has_own_arguments : 1; /* the probe saw those that the program gave its operator */
    uint8_t caller;             /* enum free_caller */
    bool is_known;              /* if not, `caller` cannot be relied on */
};

void record_stacks_add(struct tracer *tracer);
/* All members are 0 for a hash whose frames were lost. */
struct record_stack record_stack(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                 size_t size);
