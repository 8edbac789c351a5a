/* Gives a graph its roots: Python's modules and frames, the global variables of each file of code, and each
 * thread's stack, registers and thread-local variables.
 *
 * Each word of native memory that points at a node is a root of its own. Finding its name is costly, and is
 * left until it is known to keep much. */
#pragma once

#include "examine/holders/graph.h"

/* The graph must have its listed nodes. Native roots come in the order of their addresses within each file.
 */
void graph_add_roots(struct graph *graph, const hw_thread_vec *threads);
