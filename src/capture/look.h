/* One look at all the threads of a process: their stacks, what each waits for, and who has that. */
#pragma once

#include "capture/unwind.h"

struct seen_thread {
    const struct hw_thread *raw;
    struct thread_view view;
    frame_vec frames;
};

struct look {
    struct capture *capture;
    struct tracee *tracee;
    struct target_memory memory;
    VEC(struct seen_thread) threads;
    struct map by_tid, by_inner_tid, by_thread_pointer; /* to threads; the last by page */
    struct map explained;                               /* by futex: an earlier thread that waits there */
};

/* `threads` must outlive the look. */
struct look look_take(struct capture *capture, struct tracee *tracee, const hw_thread_vec *threads);
void look_free(struct look *look);
const struct seen_thread *look_find_thread(const struct look *look, uint32_t tid);
/* Sends the states, as process `closing.pid`'s, and then `closing`. */
void look_emit(struct look *look, struct event closing);
/* What a child will want to know about these threads. */
absent_vec look_remember(struct look *look, uint32_t forker);

bool thread_is_asleep(const struct hw_thread *thread);
bool thread_is_stopped(const struct hw_thread *thread);
/* From the system call alone: WAIT_FUTEX stands for all that use one. */
enum wait_kind thread_wait_kind(const struct hw_thread *thread, bool *is_timed);

/* In waits.c. Refines a futex wait and finds its owner. */
void look_explain_futex(struct look *look, struct seen_thread *thread);
