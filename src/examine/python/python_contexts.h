/* Finds the `with` blocks that a Python frame stands in.
 *
 * While such a block runs, the frame's *value stack* keeps the __exit__ method of its context manager. A
 * running frame does not record how deep its value stack is, and slots above the top hold stale pointers. But
 * the handler that would catch an exception at the frame's instruction says to which depth the stack would be
 * cut back. All slots below that depth are live, and every __exit__ is among them. */
#pragma once

#include "examine/python/python_objects.h"

/* Returns the objects in those slots, from the bottom up. The caller frees the vector. */
u64_vec python_frame_live_values(struct target *memory, const struct python_frame_layout *frame);
/* Whether the frame's instruction is the call of an __enter__, at the start of a `with`. */
bool python_frame_is_entering(struct target *memory, const struct python_frame_layout *frame);
