/* The stack that comes with a record: as a hash, as addresses, or as addresses and a copy of the rest. */
#pragma once

#include "trace/tracer.h"

enum free_caller {
    CALLED_BY_PROGRAM,
    CALLED_BY_ALLOCATOR,   /* the block may be one that it made by inlined code, or has already been seen to
                              free */
    CALLED_TO_EMPTY_CACHE, /* by glibc, for blocks that were freed before */
};

/* What a record's stack says. */
struct record_stack {
    uint32_t stack;
    uint8_t api;
    bool is_sized : 1;
    bool has_own_arguments : 1; /* the probe saw those that the program gave its operator */
    uint8_t caller;             /* enum free_caller */
    bool is_known;
};

struct record_stack record_stack(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                 size_t size);
