/* Finds the Python object behind the semaphore on which a thread sleeps.
 *
 * Up to 3.12 a lock object points at a semaphore. Nothing leads back, so the object is sought among the words
 * in the thread's registers and at the top of its stack, where the functions that are waiting have left it.
 *
 * From 3.13 the object contains a PyMutex of one byte. A thread that has to wait is *parked*: it sleeps on a
 * semaphore on its own stack, beside which it has noted the address of what it waits for. */
#pragma once

#include "examine/threads/seen_threads.h"

struct python_lock {
    uint64_t object; /* a Lock, an RLock or a buffered file; 0 if none was found */
    uint64_t owner;  /* the control block of the thread that has it; 0 for a Lock, which records none */
};

/* Both are for a thread whose wait is WAIT_SEMAPHORE. */
struct python_lock python_find_awaited_lock(struct snapshot *snapshot, const struct seen_thread *thread);
/* For one that stands in Thread.join(): returns the thread that it waits for, or NULL if that is
 * not found. */
const struct seen_thread *python_find_joined_thread(struct snapshot *snapshot,
                                                    const struct seen_thread *thread);
