/* What a tracer is to do. */
#pragma once

#include "binary/pool_declarations.h"
#include "examine/image.h"
#include "model/block_choice.h"
#include "probe/kernel.h"

struct dying_program {
    uint64_t identity; /* of its file, whichever overlay shows it */
    const struct hw_process_context *surroundings;
    const struct image *image;
};

struct sentinel_hooks {
    bool (*is_left_alone)(void *context, uint32_t pid);
    /* Just before the events of a crash. */
    void (*dying)(void *context, const struct dying_program *program);
    void (*program_started)(void *context, uint32_t pid, uint64_t identity);
    void *context;
};

struct tracer_options {
    enum kernel_mode mode;
    const char *cgroup; /* the sentinel's, or NULL for the host */
    struct sentinel_hooks sentinel;
    double fault_share;  /* of one processor, for the sentinel's samples of page faults */
    bool follows_memory; /* resident sizes and the program's own mappings, for a profile */
    bool scans_for_leaks;
    const pool_function_vec *pools; /* or NULL */
    bool is_for_agent; /* nobody has asked for this trace, so a process with a debugger or a hazard is skipped
                        */
    bool no_python;    /* in the stacks of allocations and frees */
    const char *guard; /* a pattern for stack_matches(), or NULL */
    struct block_choice guard_block; /* narrows it, unless its stack is 0 */
    uint32_t depth;
    uint64_t ring_size;
    uint64_t hang_timeout;
};
