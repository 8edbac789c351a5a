/* What a tracer is to do. */
#pragma once

#include "model/block_choice.h"

struct sentinel_hooks {
    bool (*is_left_alone)(void *context, uint32_t pid);
    /* Before the events of a crash: which program it is. */
    void (*dying)(void *context, uint64_t inode, const char *path);
    void (*program_started)(void *context, uint32_t pid, uint64_t inode);
    void *context;
};

struct tracer_options {
    bool is_sentinel; /* tracepoints only, for every process in `cgroup` or on the host */
    const char *cgroup;
    struct sentinel_hooks sentinel;
    bool only_snapshots;             /* no probes and no tracepoints */
    bool spares_debugged;            /* a debugger's breakpoints matter more than a sample does */
    bool no_python;                  /* in the stacks of allocations and frees */
    const char *guard;               /* a pattern for stack_matches(), or NULL */
    struct block_choice guard_block; /* narrows it, unless its stack is 0 */
    uint32_t depth;
    uint64_t ring_size;
    uint64_t hang_timeout;
};
