/* Gives a graph its edges.
 *
 * A Python object is read by python_references.h. In native memory any aligned word may be a pointer. Objects
 * and buffers that no allocator has listed become nodes as they turn up: all of Python's in a build without
 * the GIL, and those that were made while we read. */
#pragma once

#include "examine/holders/graph.h"

/* The graph must have its roots. This also finds the objects that are NODE_HELD_OUTSIDE. */
void graph_add_all_edges(struct graph *graph);

/* The rest is for adding roots. */

/* Returns the node of the object at that address, after adding it if need be; or NO_NODE if no object lies
 * there, or one that is part of a file's data. */
uint32_t graph_node_for_object(struct graph *graph, uint64_t object);
/* Returns the kind of the edge that a word of native memory makes, which points into that node. */
enum edge_kind graph_kind_of_pointer(const struct graph *graph, uint32_t node, uint64_t pointer);
/* For a word of native memory that points somewhere into the node. Whoever owns a Python object needs its
 * very address to release it. Any other pointer into it is borrowed, stale, or a link of the collector's. */
bool graph_may_be_reference(const struct graph *graph, uint32_t node, uint64_t pointer);
