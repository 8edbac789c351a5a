/* A *tracee* is a process that the tracer knows. This is what all activities share about it. What only one of
 * them needs is that activity's own, in `states`. The tracer owns its tracees: see tracer.h. */
#pragma once

#include "examine/process.h"
#include "trace/activity.h"
#include "trace/stacks/stack_cache.h"

/* An exec resets every member to 0, except those of the first group. */
struct tracee {
    uint32_t pid;
    bool is_traced;    /* BPF follows it. Otherwise it is only watched from outside, as for hangs. */
    bool is_withdrawn; /* it must have no breakpoints: see probing/withdrawal.h */
    uint32_t lost;     /* the count of lost records that its latest record had */
    void *states[ACTIVITY_COUNT];

    char name[HW_NAME_SIZE];
    uint32_t parent;        /* as the sentinel has last listed it; otherwise 0 */
    uint64_t started;       /* when we met it or it called exec, in the session's time */
    uint64_t program_inode; /* 0 unless we have seen the exec */

    bool is_launcher;       /* it is our own child, before its exec */
    bool was_found_running; /* we have seen neither its fork nor its exec */
    bool is_unannounced;    /* the model has not heard of it: see processes/announce.h */
    bool is_silent;         /* it is only read for comparison, and no event is sent about it */
    bool is_refused;        /* attaching to it has failed */
    bool shares_memory;     /* with its parent, as after vfork */
    bool is_stale;          /* a load or an exec may have been among lost records */
    bool is_ending;         /* it has called _exit */
    bool seems_gone;        /* the latest listing had none of its threads */
    bool has_debugger, is_left_to_debugger; /* see probing/debugger.h */

    /* By the clock, on a kernel that cannot pause: until then, its probes were missing or going back in. */
    uint64_t probes_restored_at;
    /* A descriptor of its root directory that `modules` has to keep open, plus 1; or 0. */
    int root_plus_one;
    /* Where BPF finds its Python frames: a hw_python_setting(), HW_PYTHON_PENDING, or 0 if it has none. */
    uint32_t python_for_bpf;
    /* An activity may set this for a while, to see each record of the process before the other hooks do. */
    void (*on_every_record)(struct tracee *tracee, const struct hw_record *record);

    struct examined_process
        examined; /* its image, its Python runtime, and the threads that a fork has lost */
    struct stack_cache stacks;
};
