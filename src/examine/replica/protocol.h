/* What the tracer and a replica's helper say to each other.
 *
 *     helper                                     tracer
 *     replica_message STARTED, its areas    -->
 *                                           <--  replica_request, the scratch bytes
 *     replica_message NEEDS_PAGE            -->                   (any number of times)
 *                                           <--  replica_pages, their bytes
 *     replica_message RETURNED, the scratch -->
 *
 * Once the first call has begun, the helper is running the target's code, and any of its messages may be a
 * lie. */
#pragma once

#include <stdint.h>

#define REPLICA_ARGUMENTS 6
#define REPLICA_SCRATCH_SIZE 4096
/* A fault brings the part of an aligned block of this size that lies in the same area. */
#define REPLICA_BLOCK_SIZE 65536
#define REPLICA_MOST_OWN_AREAS 512

enum replica_message_kind {
    REPLICA_STARTED,    /* `value` is the address of its scratch; `count` struct replica_range follow */
    REPLICA_NEEDS_PAGE, /* `value` is the address that faulted */
    REPLICA_RETURNED,   /* `value` is the function's result */
};

struct replica_message {
    uint32_t kind;
    uint32_t count;
    uint64_t value;
};

struct replica_range {
    uint64_t start, end;
};

struct replica_request {
    uint64_t function;
    uint64_t thread_pointer;
    uint64_t arguments[REPLICA_ARGUMENTS];
};

struct replica_pages {
    struct replica_range range;
    uint64_t is_code;
};
