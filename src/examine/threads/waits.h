/* Works out what a thread that sleeps on a futex is waiting for, and which thread has it.
 *
 * The kernel knows only the address of the futex. The functions on the waiter's stack say what kind of object
 * that is part of. The *owner* is the thread that has to act before the wait can end, and each kind of object
 * shows it in its own way:
 *
 *     mutex, rwlock     holds the owner's thread id
 *     stdio lock        holds the address of the owner's control block
 *     malloc's lock     the owner is a thread that a signal has interrupted inside the allocator
 *     pthread_once      the owner's stack has a call of the routine, for the same once word
 *     static guard      the owner's stack has a call that lies between the guard's acquire and its release
 *     the GIL           holds the address of the owner's Python thread state
 *     pthread_join      the futex lies in the owner's control block
 *
 * A condition variable or a semaphore has no owner. But pthread_cond_destroy() waits for those who wait on
 * the condition, so there one of them is the owner. */
#pragma once

#include "examine/threads/seen_threads.h"

/* For each thread whose wait is WAIT_FUTEX, fills in the kind, the address, the owner and the flags of its
 * view, as far as they can be found. All threads must be in the snapshot already. */
void snapshot_explain_futexes(struct snapshot *snapshot);
