/* The Python locks that a thread's frames show it to hold. Each is known by a key: a Lock by its address, and
 * a module's lock by its name. */
#pragma once

#include "examine/threads/seen_threads.h"

/* Fills in each thread's `held`, once for a snapshot. */
void snapshot_find_holdings(struct snapshot *snapshot);
/* The name of an object's type, or "". */
const char *snapshot_type_of(struct snapshot *snapshot, uint64_t object);
/* Of the module that the thread waits to import, or 0. */
uint64_t python_awaited_module(struct snapshot *snapshot, const struct seen_thread *thread);
/* Whether it stands at the start of a `with`. */
bool python_is_entering(struct snapshot *snapshot, const struct seen_thread *thread);
/* Whether that frame of the catalog is a function in a file whose path ends so. NULL is any function. */
bool python_frame_is(struct catalog *catalog, uint32_t frame, const char *file, const char *function);
