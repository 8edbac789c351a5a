/* What a caller asks of a session. plans.c turns it into a list of activities with their parameters. */
#pragma once

#include "binary/pool_declarations.h"
#include "model/block_choice.h"
#include "trace/sentinel.h"

enum tracer_plan {
    PLAN_TRACE,    /* run and attach: uprobes on the allocators and the runtime */
    PLAN_INSPECT,  /* snapshots of threads, with no probe and no ring */
    PLAN_MEMORY,   /* growth, from page faults */
    PLAN_SENTINEL, /* the agent's watch over a host or a cgroup, with no probe */
};

/* When a session with probes begins to follow heap calls. */
struct heap_start {
    enum heap_start_kind {
        HEAP_START_AT_ONCE,
        HEAP_START_NEVER,
        HEAP_START_AFTER_TIME,
        HEAP_START_AFTER_IMPORTS,
    } kind;
    uint64_t delay; /* for HEAP_START_AFTER_TIME */
};

struct tracer_options {
    enum tracer_plan plan;
    uint32_t depth; /* the most frames in a stack */
    uint64_t ring_size;
    uint64_t hang_timeout;
    bool no_python; /* leave Python's frames out of the stacks of allocations and frees */
    /* Nobody has asked for this trace, so a process with a debugger or a hazard is skipped. */
    bool is_for_agent;
    bool seeks_holders; /* for PLAN_MEMORY */
    bool shows_locals;  /* for PLAN_INSPECT */

    /* For PLAN_TRACE. */
    struct heap_start heap_start;
    bool follows_memory; /* resident sizes and the program's own mappings, for a profile */
    bool scans_for_leaks;
    bool only_counts_blocks;         /* nobody reads the findings, so freed blocks are not checked */
    const pool_function_vec *pools;  /* or NULL. It must outlive the tracer, and so must `guard`. */
    const char *guard;               /* a pattern for stack_matches(), or NULL */
    struct block_choice guard_block; /* narrows the pattern, unless its stack is 0 */

    /* For PLAN_MEMORY. */
    bool follows_devices; /* which takes probes, though none on the heap */

    /* For PLAN_SENTINEL. */
    const char *cgroup; /* NULL for the whole host */
    double fault_share; /* of one processor, for sampling page faults */
    struct sentinel_hooks sentinel;
};
