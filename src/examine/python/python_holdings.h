/* Reads from a thread's Python frames which locks it holds, and which it is about to take.
 *
 * A threading.Lock records no owner. But a thread that is inside `with lock:` has the lock's __exit__ on a
 * value stack (python_contexts.h), and one that is running a module's code for an import holds that module's
 * lock. A lock that was taken by a plain acquire() leaves no trace.
 *
 * Each lock is known by a *key*, which is never 0. That of a Lock or an RLock is the object's address. That
 * of a module's lock is made from the module's name. */
#pragma once

#include "examine/threads/seen_threads.h"

/* Fills in each thread's `held` and the snapshot's `holders`. Further calls do nothing. */
void snapshot_find_holdings(struct snapshot *snapshot);
/* Returns the key of the module that the thread waits to import, or 0. */
uint64_t python_awaited_module(struct snapshot *snapshot, const struct seen_thread *thread);
/* Whether the thread's innermost Python frame stands at the start of a `with`. */
bool python_is_entering(struct snapshot *snapshot, const struct seen_thread *thread);

/* Returns the name of an object's type, or "" if the word is no address of an object. */
const char *snapshot_type_of(struct snapshot *snapshot, uint64_t object);
/* Whether a frame of the catalog is that Python function, in a file whose path ends with `file`. A `function`
 * of NULL matches any. A `frame` of 0 matches nothing. */
bool python_frame_is(struct catalog *catalog, uint32_t frame, const char *file, const char *function);
