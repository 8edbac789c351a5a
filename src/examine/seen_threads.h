/* The threads of a process at one moment. */
#pragma once

#include "examine/unwind.h"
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
    struct thread_view view;
    frame_vec frames;
};

struct snapshot {
    struct examined_process *process;
    struct target memory;
    VEC(struct seen_thread) threads;
    struct map by_tid, by_inner_tid, by_thread_pointer; /* to threads; the last by page */
    struct map explained;                               /* by futex: an earlier thread that waits there */
};

const struct seen_thread *snapshot_find_thread(const struct snapshot *snapshot, uint32_t tid);

bool thread_is_asleep(const struct hw_thread *thread);
bool thread_is_stopped(const struct hw_thread *thread);
/* From the system call alone: WAIT_FUTEX stands for all that use one. */
enum wait_kind thread_wait_kind(const struct hw_thread *thread, bool *is_timed);
