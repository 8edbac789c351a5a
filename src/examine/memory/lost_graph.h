/* The pointers between lost blocks, and the groups that they make. The blocks are *nodes*, numbered from 0.
 *
 * A *source* is a node that no other leads to, or a cycle that nothing outside it leads to. One node of each
 * source is its *root*, and all that the root leads to is its group:
 *
 *     A <-> B --> C <-- D        two sources: the cycle of A and B, and D. C is in the group of either. */
#pragma once

#include "base/memory.h"

/* Zeroed, it is empty. Add the nodes in order, each followed by its edges. */
struct lost_graph {
    u32_vec first_edge; /* for each node: its index in `targets` */
    u32_vec targets;
};

struct node_place {
    uint32_t root;
    bool is_in_source;
};

void lost_graph_add_node(struct lost_graph *graph);
/* From the latest node. The target may be a node that has yet to be added. */
void lost_graph_add_edge(struct lost_graph *graph, uint32_t target);
void lost_graph_free(struct lost_graph *graph);

/* Returns the place of each node, in an array that the caller frees. */
struct node_place *lost_graph_group(const struct lost_graph *graph);
/* Sets the flag of each node that a node with the flag leads to. */
void lost_graph_spread(const struct lost_graph *graph, bool *flags);
