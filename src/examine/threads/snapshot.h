/* A snapshot of all the threads of a process: their stacks, what each waits for, and who has that. */
#pragma once

#include "examine/threads/seen_threads.h"

/* The image and the Python runtime should be up to date. Takes the target. `threads` must outlive the
 * snapshot. */
struct snapshot snapshot_take(struct examined_process *process, struct target memory,
                              const hw_thread_vec *threads);
void snapshot_free(struct snapshot *snapshot);
/* Sends the states, as process `closing.pid`'s, and then `closing`. */
void snapshot_emit(struct snapshot *snapshot, struct event closing);
/* What a child will want to know about these threads. */
absent_vec snapshot_remember(struct snapshot *snapshot, uint32_t forker);
