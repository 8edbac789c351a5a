/* Decides whether an allocator's module vouches for the copy of that allocator in one process: whether its
 * rules for freed blocks hold for this version and these settings.
 *
 * Where that depends on the process, the module asks the allocator itself, in a replica (examine/replica/).
 * That takes some milliseconds, so it is put off until an accusation depends on it, and the answer is kept
 * for as long as the process runs the same program. If the module does not vouch, a blind spot says why. */
#pragma once

#include "examine/heap/heap_exam_state.h"
#include "examine/replica/replica.h"

/* What the hook `find_doubt` works with. It owns none of it. */
struct allocator_inquiry {
    struct replica *replica;
    uint64_t function;     /* the address of the allocator's `query_function` */
    struct target *memory; /* for what an answer points at */
};

/* `allocator` is an id in the catalog. The process must still exist, unless the answer is known already. */
bool vouching_holds(const struct heap_exam *exam, uint32_t allocator);
