/* Finds out whether a crash is in the wrong one of two copies of a function.
 *
 * The loader binds a name to the first module in the global scope that defines it, even in a library that
 * has a definition of its own. If the two come from different versions of one source, the caller's objects
 * are then read with the other version's layout.
 *
 *     caller --slot--> the copy that runs       in a module that the caller does not depend on
 *        +--needs----> the copy that was meant  in the caller itself, or in a library that it needs
 *
 * The loader does this to every inline function, and mostly it is harmless. So it counts only if the two
 * copies have different code, and the crash is inside the call. */
#pragma once

#include "examine/stacks/unwind.h"

/* `frames` are those of the crash. Returns an EVENT_SYMBOL_CLASH without a pid or a tid through `clash`, and
 * whether there is one. */
bool symbol_clash_find(struct examined_process *process, const frame_vec *frames, struct event *clash);
