/* Gives each node of a graph one *owner*: the node before it on the shortest path from a root. That makes a
 * forest, in which a node's *total* is its own bytes and those of all that it owns.
 *
 * Native memory has stale pointers, so not all paths are equal. The forest grows in *rounds*, from the surest
 * roots and edges to the least sure, and a later round gets only the nodes that are left. A native pointer to
 * a Python object counts only if that has a reference which no other object explains.
 *
 * *Garbage* is what Python's collector would free: the objects that neither a root nor such an unexplained
 * reference leads to. A *head* is a node without an owner. */
#pragma once

#include "examine/holders/graph.h"

enum round {
    ROUND_PYTHON,     /* from modules and frames, by exact edges */
    ROUND_EXTENSIONS, /* on from there, by pointers */
    ROUND_GLOBALS,
    ROUND_GARBAGE, /* each head lies on a cycle */
    ROUND_THREADS,
    ROUND_DOUBTFUL,     /* on from all of those, by any edge */
    ROUND_HELD_OUTSIDE, /* each head is an object that native code holds, though we found no pointer */
    ROUND_UNREACHED,
    NO_ROUND,
};

/* The arrays have an item for each node. */
struct ownership {
    const struct graph *graph;
    uint32_t *owner; /* NO_NODE for a head */
    uint64_t *total;
    uint8_t *round;
    bool *is_alive;  /* for an object: it is no garbage */
    uint32_t *order; /* all nodes, each after its owner */
    uint32_t ordered;
};

/* The graph is borrowed, and must not change afterwards. */
struct ownership ownership_find(const struct graph *graph);
void ownership_free(struct ownership *ownership);

/* Whether the edge is as good as the one by which its target is owned, and so would keep that alive too. */
bool ownership_is_rival(const struct ownership *ownership, uint32_t from, struct edge edge);
