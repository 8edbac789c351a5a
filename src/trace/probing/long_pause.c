#include "trace/probing/long_pause.h"

#include <errno.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include "base/clock.h"

static bool ends_soon(struct long_pause *pause)
{
    uint64_t deadline = clock_now() + pause->patience;
    struct timespec until = {(time_t)(deadline / SECOND), (long)(deadline % SECOND)};
    return !TEMP_FAILURE_RETRY(sem_clockwait(&pause->is_over, CLOCK_MONOTONIC, &until));
}

/* The second thread. It does nothing unless the change takes long. */
static void *watch(void *context)
{
    struct long_pause *pause = context;
    pid_t tid = (pid_t)pause->record->tid;
    if (ends_soon(pause) || !kernel_is_paused(pause->kernel, pause->record))
        return NULL;
    /* This fails if strace has the thread already. Then there is only the ordinary pause. */
    if (ptrace(PTRACE_SEIZE, tid, 0, 0) || ptrace(PTRACE_INTERRUPT, tid, 0, 0))
        return NULL;
    pause->has_used_ptrace = true;
    kernel_resume(pause->kernel, pause->record, pause->epoch, pause->python);
    TEMP_FAILURE_RETRY(sem_wait(&pause->is_over));
    /* If the thread has not reached its stop yet, or has been killed, the end of this thread detaches it. */
    ptrace(PTRACE_DETACH, tid, 0, 0);
    return NULL;
}

void long_pause_begin(struct long_pause *pause, struct kernel *kernel, const struct hw_record *record,
                      uint32_t python, uint64_t patience)
{
    /* It is not known yet whether the process's code has changed its meaning, so it gets a new epoch
     * anyway. */
    *pause = (struct long_pause){.kernel = kernel,
                                 .record = record,
                                 .epoch = kernel_new_epoch(kernel),
                                 .python = python,
                                 .patience = patience};
    sem_init(&pause->is_over, 0, 0);
    pause->has_watcher =
        kernel_is_paused(kernel, record) && !pthread_create(&pause->watcher, NULL, watch, pause);
}

bool long_pause_end(struct long_pause *pause)
{
    sem_post(&pause->is_over);
    if (pause->has_watcher)
        pthread_join(pause->watcher, NULL);
    sem_destroy(&pause->is_over);
    return pause->has_used_ptrace || kernel_is_paused(pause->kernel, pause->record);
}
