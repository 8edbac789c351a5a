/* Takes a snapshot of all the threads of a process: the stack of each, what it waits for, and which thread
 * has that. The threads are not stopped, so the stack of one that runs may be wrong.
 *
 * Waits on other processes are explained by a further step, in process_waits.h. */
#pragma once

#include "examine/threads/seen_threads.h"

/* The process's image and Python runtime should be up to date. The snapshot owns `memory` from now on, and
 * borrows `threads` until it is freed. */
struct snapshot snapshot_take(struct examined_process *process, struct target memory,
                              const hw_thread_vec *threads);
void snapshot_free(struct snapshot *snapshot);
/* Emits each thread's state, links and details, and then `closing` as an EVENT_SNAPSHOT. All get the pid of
 * that. */
void snapshot_emit(struct snapshot *snapshot, struct event closing);
/* For a snapshot of a parent: returns what its child needs in order to explain a wait on one of these
 * threads, which the child does not have. `forker` is the thread that is calling fork(), or 0 if the fork was
 * not seen. The caller frees the vector. */
absent_vec snapshot_remember(struct snapshot *snapshot, uint32_t forker);
