/* A session of tracing is a list of *activities*: following heap calls, watching for hangs, and so on.
 *
 * An activity is one .c file. Its header has a function NAME_add(), which takes the activity's parameters and
 * calls tracer_add_activity() with a `struct activity`. plans.c calls those functions, and is the only file
 * that knows which command a session serves.
 *
 * An activity may have private state for the session and for each process. The tracer allocates both zeroed,
 * and frees them. The `close` and `forget_program` hooks free whatever they point at.
 *
 * Every hook may be NULL. Where several activities have the same hook, they are called in the list's order.
 *
 * To add an activity: give it an id below, write its file, and add it to the lists in plans.c. */
#pragma once

#include "model/event.h"
#include "records.h"

struct tracer;
struct tracee;
struct image_update;

/* The index of an activity's state in `struct tracer` and in `struct tracee`. */
enum activity_id {
    ACTIVITY_ALLOCATOR_STATE,
    ACTIVITY_COUNTERS,
    ACTIVITY_COVERAGE,
    ACTIVITY_CRASHES,
    ACTIVITY_DELAYED_START,
    ACTIVITY_DEVICES,
    ACTIVITY_EARLIER_FORKS,
    ACTIVITY_FAMILY_WATCH,
    ACTIVITY_FILE_RELEASE,
    ACTIVITY_FORKS,
    ACTIVITY_GROWING_HOLDERS,
    ACTIVITY_GROWTH,
    ACTIVITY_GUARD,
    ACTIVITY_HANG_MONITOR,
    ACTIVITY_HEAP_CALLS,
    ACTIVITY_HEAP_CHECKS,
    ACTIVITY_JOB_WATCH,
    ACTIVITY_LEAK_SEARCH,
    ACTIVITY_OOM_KILLS,
    ACTIVITY_OVERFLOW_CHECKS,
    ACTIVITY_POOLS,
    ACTIVITY_PROBING,
    ACTIVITY_PROCESS_TREE,
    ACTIVITY_RECORD_STACKS,
    ACTIVITY_RESIDENT,
    ACTIVITY_RESOURCES,
    ACTIVITY_RUNTIME_CALLS,
    ACTIVITY_SENT_STACKS,
    ACTIVITY_SENTINEL_DEATHS,
    ACTIVITY_SENTINEL_FORKS,
    ACTIVITY_SENTINEL_GROWTH,
    ACTIVITY_SENTINEL_PROCESSES,
    ACTIVITY_SIZE_QUERIES,
    ACTIVITY_TASK_WATCH,
    ACTIVITY_UNPAUSED,
    ACTIVITY_WAITING_CALLS,
    ACTIVITY_WITHDRAWAL,
    ACTIVITY_COUNT,
};

/* The types from HW_FIRST_PART on are put together by probe/kernel_ring.c, and never get here. */
#define RECORD_TYPES HW_FIRST_PART

/* `size` includes the record's tail. */
typedef void record_hook(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         size_t size);
typedef void session_hook(struct tracer *tracer);
typedef void process_hook(struct tracer *tracer, struct tracee *tracee);
typedef void fork_hook(struct tracer *tracer, struct tracee *parent, struct tracee *child,
                       const struct hw_record *record);
/* The model has not had `event` yet, so the ledger is still as it was before the call. */
typedef void block_hook(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        const struct event *event);

struct attach_failure {
    const char *reason; /* NULL for success */
    bool is_expected;   /* it needs no blind spot, unless the user has asked for this very process */
    bool is_unprobed;   /* it was never given breakpoints, so none have to be taken out */
};

struct activity {
    enum activity_id id;
    size_t state_size;
    size_t process_state_size;
    bool keeps_process_state; /* across an exec, which otherwise zeroes it */

    /* ---- The session ---- */

    /* Is asked once BPF is loaded, and again when the session's needs change. If the answer is no, the
     * activity leaves the list. */
    bool (*is_needed)(const struct tracer *tracer);
    /* Events can be sent from here on. */
    session_hook *begin;
    /* About every 50 ms, even while the ring has a backlog. */
    session_hook *tick;
    /* After each poll that has emptied the ring. What is read from a process then fits the model. */
    session_hook *caught_up;
    /* The session is about to stop, and BPF still sends records. */
    session_hook *before_stop;
    /* BPF sends no more, and the ring is empty. */
    session_hook *stop;
    /* The tracer is being freed. It may never have begun or stopped, and its `kernel` may be NULL. */
    session_hook *close;

    /* ---- Records ---- */

    /* One activity of a session decides which processes belong to it. It gets every record from the ring,
     * with the tracer as context, and passes those of the session's processes to tracer_deliver(). */
    void (*receive)(void *tracer, const struct hw_record *record, size_t size);
    /* By enum hw_record_type. If the record's thread is paused, it is resumed after the last of these. */
    record_hook *on_record[RECORD_TYPES];

    /* ---- A process ---- */

    /* The model has just been told of a process that was found running. */
    process_hook *announced;
    /* The child of `run` is to be traced. It waits before its exec. Returns false with errno set. */
    bool (*launch)(struct tracer *tracer, struct tracee *tracee);
    /* A running process is to be traced. */
    struct attach_failure (*attach)(struct tracer *tracer, struct tracee *tracee);
    /* Before and after the model hears of a fork. */
    fork_hook *inherit, *forked;
    /* After the model has heard of an exec. */
    void (*exec)(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record);
    /* Its mappings have been compared with its image. */
    void (*image_updated)(struct tracer *tracer, struct tracee *tracee, struct image_update *update);
    /* It has turned out to run a Python whose frames can be read. */
    process_hook *python_found;
    /* It goes on without our breakpoints. */
    process_hook *breakpoints_removed;
    /* All its records are in, and the model is about to hear of its exit. */
    process_hook *process_ends;
    /* After `stop`, for each process that lives on. */
    process_hook *detach;
    /* At an exec, and when the tracee is freed. */
    void (*forget_program)(struct tracee *tracee);

    /* ---- Heap calls. These are on the hot path, so they cost nothing unless an activity has one. ---- */

    /* BPF has sent the frames of a stack that it will refer to by the record's hash from now on. */
    void (*new_stack)(struct tracer *tracer, const struct hw_record *record, uint32_t stack);
    block_hook *block_allocated, *block_freed;
};
