/* Keeps each process's list of the one-time initializations that are running. See struct initializer.
 *
 * A fork in the middle of one leaves the child with a lock that no thread will release, so the detectors of
 * forks and hangs need to know which are under way, and in which thread. */
#pragma once

#include "model/model.h"

/* Applies an EVENT_INIT_BEGIN. This also notices when CUDA is being initialized. */
void initializer_begin(const struct catalog *catalog, struct process *process, const struct event *event);
/* The word need not be in the list. */
void initializer_end(struct process *process, uint64_t word);
void initializers_end_for_thread(struct process *process, uint32_t tid);
/* Gives a new child those that the forking thread is running. They go on in the child's only thread. */
void initializers_inherit(struct process *child, const struct process *parent, uint32_t forker);
/* Returns the innermost dlopen that the thread is in, or NULL. It is good until the list changes. */
struct initializer *initializers_innermost_dlopen(struct process *process, uint32_t tid);
