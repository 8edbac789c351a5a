/* An abort, a fault or a watched write: where it happened, and whether that was inside an allocator. */
#pragma once

#include "examine/heap/heap_exam.h"

struct crash_moment {
    uint32_t pid, tid;
    uint32_t signal;   /* 0 for an exit, which is a crash only inside the handler of a fault */
    bool is_fault;     /* the kernel has just raised it */
    bool is_fatal;     /* it has no handler */
    bool knows_faults; /* the state has the thread's latest, if it has had any */
    const struct hw_crash *state;
};

/* In both, `calls` are the thread's Python frames. */

/* The events are returned, not sent: a finding may have to wait for symbols, and a paused thread must not.
 * */
event_vec crash_examine(struct examined_process *process, struct target *memory,
                        const struct crash_moment *moment, python_calls calls,
                        const struct heap_knowledge *heap);

struct watched_access {
    uint32_t stack;
    bool is_allocators;
    size_t runtime_frames; /* at the top of the stack */
    bool is_decoded;
    struct pointer_use instruction;
};

/* For a thread that has just tripped a watchpoint. */
struct watched_access crash_examine_access(struct examined_process *process, struct target *memory,
                                           const struct hw_crash *state, python_calls calls);
