/* The threads of a process at one moment. */
#pragma once

#include "examine/stacks/unwind.h"
#include "model/model.h"

/* The arguments of the system call. */
enum {
    FUTEX_WORD,
    FUTEX_OPERATION,
    FUTEX_VALUE,
    FUTEX_TIMEOUT
};

struct seen_thread {
    const struct hw_thread *raw;
    uint64_t control_block;
    struct thread_view view;
    frame_vec frames;
    event_vec links;
    uint64_t python_state;
    struct held_locks held;
    bool is_in_condition; /* a Python one, which may have let go of a lock in `held` */
};

struct snapshot {
    struct examined_process *process;
    struct target memory;
    VEC(struct seen_thread) threads;
    struct map by_tid, by_inner_tid, by_control_block; /* to threads; the last by page */
    struct map explained;                              /* by futex: an earlier thread that waits there */
    struct area_list areas;                            /* read when first needed */
    /* What has been read of Python so far. */
    struct map python_frames, type_names, lock_objects, threads_by_lock, holders;
    bool has_holdings;
};

const struct seen_thread *snapshot_find_thread(const struct snapshot *snapshot, uint32_t tid);

void seen_thread_link(struct seen_thread *thread, struct thread_id to, uint32_t name, uint16_t flags);

bool thread_is_asleep(const struct hw_thread *thread);
bool thread_is_stopped(const struct hw_thread *thread);
/* From the system call alone: WAIT_FUTEX stands for all that use one, and WAIT_IO for any descriptor. */
enum wait_kind thread_wait_kind(const struct hw_thread *thread, bool *is_timed);
