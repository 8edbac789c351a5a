/* Proposes the holders that have a path in Python.
 *
 * Each is the deepest object that still has most of the weight: the list, and neither its module nor its 500
 * items. */
#pragma once

#include "examine/holders/candidates.h"

void propose_python_holders(struct proposals *proposals);
/* Returns the path from a module's or a frame's root towards a node that it owns, which the caller frees. It
 * ends at the first large container, or where no step leads on. */
char *python_path_to(struct graph *graph, const struct ownership *ownership, const struct root *root,
                     uint32_t node);
