/* An abort, a fault or a watched write: where it happened, and whether that was inside an allocator. */
#pragma once

#include "examine/python_runtime.h"
#include "model/model.h"

struct crash_moment {
    uint32_t pid, tid;
    uint32_t signal;
    bool is_fault; /* the kernel raised it */
    bool is_fatal; /* it has no handler */
    uint64_t fault_address;
    const struct hw_crash *state;
};

typedef VEC(struct event) event_vec;

/* Both free `calls`, the thread's Python frames. */

/* The events are returned, not sent: a finding may have to wait for symbols, and a paused thread must not.
 * `space` is the model's, or NULL. */
event_vec crash_examine(struct examined_process *process, struct target *memory,
                        const struct crash_moment *moment, python_calls calls, const struct space *space);
/* The stack of a thread that has just tripped a watchpoint. */
uint32_t crash_writer_stack(struct examined_process *process, struct target *memory,
                            const struct hw_crash *state, python_calls calls, bool *is_allocators);
