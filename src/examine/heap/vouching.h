/* Decides whether an allocator's module vouches for the copy of that allocator in one process: whether its
 * rules for freed blocks hold for this version and these settings.
 *
 * Where that depends on the process, the module asks the allocator itself, in a replica (examine/replica/).
 * That takes some milliseconds, and the answer is kept for as long as the process runs the same program. If
 * an accusation fails because the module does not vouch, a blind spot says why. */
#pragma once

#include "examine/heap/heap_exam_state.h"
#include "examine/replica/replica.h"

/* What the hook `find_doubt` works with. It owns none of it. */
struct allocator_inquiry {
    struct replica *replica;
    uint64_t function;     /* the address of the allocator's `query_function` */
    struct target *memory; /* for what an answer points at */
};

/* In both functions, `allocator` is an id in the catalog. */

/* A process that dies of a fault is gone before its last records are read. So this asks early, if there is
 * time to spare. The allocator must have been initialized. */
void vouching_ask_ahead(const struct heap_exam *exam, uint32_t allocator);
/* This asks if there is no answer yet, and a failure is then final. */
bool vouching_holds(const struct heap_exam *exam, uint32_t allocator);
