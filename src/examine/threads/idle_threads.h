/* Shows that no other thread of a live process has been inside an allocator for a while, without stopping
 * any.
 *
 * A thread is *idle* if it is exiting, or sleeps outside every allocator and every signal handler. If it has
 * not left a processor between two listings that both have it asleep, it has not run in between. */
#pragma once

#include "examine/process.h"
#include "target/target.h"

/* Whether all of `threads` are idle, except for `memory->tid`. It is false for an empty list. */
bool other_threads_are_idle(struct examined_process *process, struct target *memory,
                            const hw_thread_vec *threads);
/* Lists the threads again. Returns whether none of them has run since `earlier`, with the same exception. */
bool other_threads_have_not_run(const struct target *memory, const hw_thread_vec *earlier);
