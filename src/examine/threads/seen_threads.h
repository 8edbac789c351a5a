/* The threads of a process at one moment, and what the kernel's state of a thread says about it.
 *
 * snapshot.h fills in these structs and frees them. They are declared here so that the steps which explain
 * the waits (waits.h, process_waits.h and python_waits.h) can share them. */
#pragma once

#include "examine/stacks/unwind.h"
#include "model/model.h"

/* The indices of the arguments of futex(2). */
enum {
    FUTEX_WORD,
    FUTEX_OPERATION,
    FUTEX_VALUE,
    FUTEX_TIMEOUT
};

struct seen_thread {
    const struct hw_thread *raw; /* as the kernel or the core file gave it; borrowed */
    uint64_t control_block;
    struct thread_view view; /* what the detectors will be told */
    frame_vec frames;        /* innermost first, and never empty */
    event_vec links;         /* an EVENT_WAIT_LINK for each thread or process that may end its wait */
    event_vec details;       /* see model/thread_details.h */
    uint64_t python_state;   /* the address of its PyThreadState, or 0 */
    struct held_locks held;  /* see python_holdings.h */
    bool is_in_condition;    /* it waits on a Python Condition, which may have released a lock in `held` */
};

struct snapshot {
    struct examined_process *process;
    struct target memory;
    VEC(struct seen_thread) threads;
    struct area_list areas; /* read when first needed */

    /* These lead to items of `threads`. */
    struct map by_tid;           /* by thread_id_key() */
    struct map by_inner_tid;     /* the same, for the id that a thread has in its own PID namespace */
    struct map by_control_block; /* by control_block_key() */
    struct map explained;        /* by a hash of a futex and a stack: the latest thread that waits so */

    /* What has been read of Python so far. */
    struct map python_frames; /* see python_read_calls() */
    struct map type_names;    /* see snapshot_type_of() */
    struct map lock_objects;  /* from a semaphore to the Python lock that it belongs to */
    struct map
        threads_by_lock; /* from the Lock that a thread releases as it ends, with bit 0 set, to that thread */
    struct map holders;  /* from a lock's key to the thread that holds it; see python_holdings.h */
    bool has_holdings;   /* each thread's `held` is filled in */
};

/* These add one, because a map has no key 0. */
static inline uint64_t thread_id_key(uint32_t tid)
{
    return tid + 1ULL;
}

static inline uint64_t control_block_key(uint64_t address)
{
    return address / HW_PAGE + 1;
}

/* These return NULL if the snapshot has no such thread. */
const struct seen_thread *snapshot_find_thread(const struct snapshot *snapshot, uint32_t tid);
const struct seen_thread *snapshot_find_control_block(const struct snapshot *snapshot,
                                                      uint64_t control_block);

/* Appends a link. `name` is a text of the catalog, and `flags` are LINK_ flags. */
void seen_thread_link(struct seen_thread *thread, struct thread_id to, uint32_t name, uint16_t flags);

/* Appends a detail, whose type and thread it fills in. */
void seen_thread_add_detail(struct seen_thread *thread, struct event detail);

/* Whether it is blocked in the kernel. */
bool thread_is_asleep(const struct hw_thread *thread);
/* Whether it is so in state D, in which only a fatal signal or none at all can wake it. */
bool thread_is_uninterruptible(const struct hw_thread *thread);
/* Whether it is held by a signal, a debugger, a frozen cgroup or the writing of a core file. */
bool thread_is_stopped(const struct hw_thread *thread);
/* Tells the kind of wait from the system call alone. WAIT_FUTEX stands for all that use a futex, and WAIT_IO
 * for any call that is not known to be something else. `is_timed` gets whether the call has a timeout. */
enum wait_kind thread_wait_kind(const struct hw_thread *thread, bool *is_timed);
