/* Gives a graph its listed nodes: the allocators' blocks, pymalloc's blocks and the shared mappings. It also
 * finds out which of the blocks are Python objects. */
#pragma once

#include "examine/holders/graph.h"

/* Emits a blind spot for each allocator whose blocks could not all be listed. */
void graph_list_nodes(struct graph *graph);
