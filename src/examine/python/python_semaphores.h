/* Finds the objects of Python's multiprocessing module that stand for a semaphore in shared memory.
 *
 * Each process has its own `SemLock` object for such a semaphore. That counts how often this process has
 * acquired it and not released it, and names the thread that did so last. Nothing leads from the semaphore to
 * the object, so it is sought among what the threads' frames lead to in a few steps. A thread that is to
 * release a lock has to be able to reach it. */
#pragma once

#include "examine/threads/seen_threads.h"

struct python_semaphore {
    uint64_t address; /* of the semaphore */
    /* For a Lock or an RLock: the thread that has acquired it, if this process has not released it since.
     * Otherwise NULL, as it is if no object was found. */
    const struct seen_thread *acquirer;
    /* That thread is meant to release it. Otherwise the lock may be a signal, which any process may release.
     */
    bool is_acquirer_bound;
};

typedef VEC(struct python_semaphore) python_semaphore_vec;

/* Takes semaphores of which only the addresses are known, and fills in the rest. */
void python_describe_semaphores(struct snapshot *snapshot, python_semaphore_vec *semaphores);
/* Whether the thread stands at the start of a `with` for such a lock. */
bool python_enters_shared_lock(const struct snapshot *snapshot, const struct seen_thread *thread);
/* With the forkserver start method, Process.join() waits on a pipe to which the server writes when the worker
 * has ended. For a thread that does so, this returns the worker's pid as the process knows it. Otherwise 0.
 */
uint32_t python_joined_forkserver_worker(struct snapshot *snapshot, const struct seen_thread *thread);
