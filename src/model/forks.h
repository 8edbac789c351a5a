/* The state of a fork, and the time that a thread spends inside fork().
 *
 * The kernel copies the memory at some moment that we do not see, and tells of the child only afterwards:
 *
 *     FORK_BEGIN ........ (memory is copied) ........ FORK ... FORK_END
 *                <-- other threads use the heap -->
 *
 * What those threads did may or may not be in the copy. So the forking thread lists the blocks that they
 * touch, and the child's ledger leaves them out. */
#pragma once

#include "model/model.h"

/* The caller has the only reference. */
struct fork_state *fork_state_new(uint32_t parent, uint32_t forker, uint32_t stack);
/* Adds a reference, and returns its argument. */
struct fork_state *fork_state_share(struct fork_state *fork);
/* Drops a reference, and frees the state with the last. Accepts NULL. */
void fork_state_release(struct fork_state *fork);

/* Applies an EVENT_FORK_BEGIN. */
void thread_begin_fork(struct process *process, const struct event *event);
/* Does nothing if the thread is not in fork(). */
void thread_end_fork(struct process *process, uint32_t tid);
/* Tells every other thread that is in fork() about the block of a heap event. */
void forks_note_heap_call(struct process *process, const struct event *event);

/* Gives a new child, with an empty address space of its own, what it inherits by this EVENT_FORK. */
void fork_inherit(struct model *model, struct process *child, struct process *parent,
                  const struct event *event);
