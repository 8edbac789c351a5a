/* Works out what a Python thread that sleeps on a semaphore is really waiting for, and which thread has that.
 *
 * CPython builds all of its locks on semaphores, so the native stack does not tell them apart. The innermost
 * Python frame shows a Condition or a join. For anything else, python_locks.h finds the lock's object:
 *
 *     RLock, buffered file    the object records its owner
 *     Lock, a module's lock   the owner is the thread whose frames hold it (python_holdings.h)
 *
 * Where the owner is in doubt, the wait gets WAIT_OWNER_UNSURE and a link to each *candidate*. A Lock may
 * also be used as a signal, which any thread may release. A wait that may be of that kind stays a
 * WAIT_SEMAPHORE. */
#pragma once

#include "examine/threads/seen_threads.h"

/* The snapshot's futexes must have been explained already. */
void snapshot_explain_python_waits(struct snapshot *snapshot);
