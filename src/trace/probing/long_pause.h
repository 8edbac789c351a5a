/* Keeping a paused thread from running for as long as a change to the probes takes.
 *
 * Opening or closing a probe's perf event needs a mutex of the kernel's. Whoever removes a uprobe, anywhere
 * on the host, holds that mutex while waiting for all threads to leave their probes, and a paused thread is
 * inside one. Neither side can go on until the pause times out, and the thread would then run new code
 * without its probes, or run into the very breakpoints that were to be removed.
 *
 * So if the change has not finished after a moment, a second thread of ours stops the paused thread with
 * ptrace and lets it out of the probe. Its parent is not told of such a stop, and the stop ends if we die. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "probe/kernel.h"

struct long_pause {
    struct kernel *kernel;
    const struct hw_record *record;
    uint32_t epoch, python; /* what the thread is resumed with, if that happens early */
    uint64_t patience;      /* how long the change may take before ptrace is used */
    pthread_t watcher;
    sem_t is_over;
    bool has_watcher;
    bool has_used_ptrace;
};

/* The caller owns `pause`, which must stay in place until long_pause_end(). `python` is the process's present
 * setting for BPF. */
void long_pause_begin(struct long_pause *pause, struct kernel *kernel, const struct hw_record *record,
                      uint32_t python, uint64_t patience);
/* Returns whether the record's thread has stayed where it was all along. */
bool long_pause_end(struct long_pause *pause);
