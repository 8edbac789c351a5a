/* Finds who holds the multiprocessing locks that threads wait for. Such a lock is a semaphore, and only the
 * process that has acquired it knows so (python_semaphores.h). So this step needs the snapshots of all
 * processes together.
 *
 * A waiter gets a link to the thread that has acquired its lock. If that thread is not bound to release it,
 * the lock may be in use as a signal, and the waiter is also linked to each process that shares it. Where the
 * acquirer itself waits for another such lock, a wrong order is far more likely than a signal. Those
 * processes are then only LINK_BYSTANDER. A lock that no thread claims, or more than one, stays a
 * WAIT_SEMAPHORE. */
#pragma once

#include "examine/threads/seen_threads.h"

/* The processes must be live. */
void snapshots_explain_shared_locks(struct snapshot *snapshots, size_t count);
