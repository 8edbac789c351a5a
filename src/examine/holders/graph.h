/* The graph of what refers to what in a process's memory. holder_search.h says what it is for.
 *
 * A *node* is a Python object, a heap block or a shared mapping, and is known by its index. The *listed*
 * nodes come first, in the order of their addresses: they are those that the allocators know of. Behind them
 * come the nodes that turn up only when something refers to them, and the empty nodes that stand for roots.
 * A *root* is where a path starts: a module, a frame, or one word of a global variable or a stack.
 *
 * graph_nodes.c, graph_roots.c and graph_edges.c fill in a graph, in that order. */
#pragma once

#include "examine/memory/block_directory.h"
#include "examine/present_memory.h"
#include "examine/python/python_references.h"

#define NO_NODE UINT32_MAX
#define EDGE_TARGET_BITS 30
#define LARGEST_NODE ((1ULL << 40) - 1)

/* How far an edge can be trusted, the best first. */
enum edge_kind {
    EDGE_EXACT,    /* a reference or a field of a Python object */
    EDGE_POINTER,  /* a word of native memory that points at the start of a block, or at an object */
    EDGE_DOUBTFUL, /* one that points into the middle, or lies among plain data; it may well be stale */
};

struct edge {
    uint32_t target : EDGE_TARGET_BITS;
    uint32_t kind : 2;
};

enum node_flag {
    NODE_BUFFER = 1 << 0,       /* a part of one Python object, such as a list's items */
    NODE_DATA = 1 << 1,         /* it is not searched for pointers */
    NODE_ROOT = 1 << 2,         /* it stands for a root, and has no memory */
    NODE_MAPPING = 1 << 3,      /* it is a shared mapping */
    NODE_HELD_OUTSIDE = 1 << 4, /* an object with more references than Python's objects and frames have */
    NODE_MEASURED = 1 << 5,     /* its bytes are in `measured`, since not all of its pages may be there */
    NODE_POOLED = 1 << 6,       /* it is a block of pymalloc's */
};

struct node {
    uint64_t start; /* of its block, which for an object is that of its prefix */
    uint64_t size : 40;
    uint64_t type : 24; /* the number of its Python type, or 0 */
    uint32_t first_edge, edge_count;
};

/* In the order in which they are trusted. */
enum root_kind {
    ROOT_MODULE,       /* the node is its dict; `address` is its name, a str */
    ROOT_PYTHON_FRAME, /* `address` is the frame's, and `name` its function as a text */
    ROOT_GLOBAL,       /* `address` is the word's */
    ROOT_THREAD_LOCAL,
    ROOT_STACK, /* `name` is the catalog's frame, or 0 if the stack could not be unwound */
};

struct root {
    enum root_kind kind;
    uint32_t node;
    uint32_t tid, name;
    uint64_t address;
};

/* It is told now and then how much of the work is done, from 0 to 1. */
struct progress_listener {
    void (*tell)(void *context, double done);
    void *context;
};

struct graph {
    /* The owner sets these. They are borrowed. */
    struct examined_process *process;
    struct target *target;
    struct page_reader *reader;
    struct area_list areas;
    struct target *memory; /* the view of present_memory.h */
    struct python_reader python;
    bool has_python;
    uint32_t most_nodes;
    struct progress_listener progress;

    VEC(struct node) nodes;
    byte_vec flags; /* of each node */
    VEC(struct edge) edges;
    VEC(struct root) roots;
    uint32_t listed_count;
    uint64_t modules;           /* sys.modules, or 0 */
    address_range_vec heaps;    /* in order: the memory of the allocators and of pymalloc, free or not */
    struct map granules;        /* see graph.c */
    struct map unlisted;        /* by address, which for an object is its own: the node plus one */
    struct map measured;        /* by node plus one: its bytes */
    struct map library_classes; /* private to python_paths.c */
    uint64_t lowest, highest;   /* no node lies outside these addresses */

    /* What did not fit. */
    uint64_t nodes_left_out, bytes_left_out;
    bool lacks_edges;
    bool lacks_blocks; /* some allocator's could not all be listed */
};

void graph_free(struct graph *graph);

/* Appends a node, whatever the limit. With NODE_MEASURED, it is for the caller to set its bytes. */
uint32_t graph_add_node(struct graph *graph, uint64_t start, uint64_t size, uint8_t flags);
/* Adds a node that is found only by that exact address. Returns NO_NODE if there is no more room. */
uint32_t graph_add_unlisted(struct graph *graph, uint64_t address, uint64_t start, uint64_t size,
                            uint8_t flags);
/* Call this once all the listed nodes are there, and before any search by address. */
void graph_index_listed_nodes(struct graph *graph);
uint64_t graph_resident_bytes(struct graph *graph, uint64_t start, uint64_t end);
/* Gives a node other bytes than its size. */
void graph_set_bytes(struct graph *graph, uint32_t node, uint64_t bytes);
/* Appends an edge. All those of one node must be added together. */
void graph_add_edge(struct graph *graph, uint32_t from, uint32_t to, enum edge_kind kind);

/* Returns the node that has the address, or NO_NODE. */
uint32_t graph_find(const struct graph *graph, uint64_t address);
/* Returns the node of the object at exactly that address, or NO_NODE. */
uint32_t graph_find_object(const struct graph *graph, uint64_t object);
/* Whether some of the range lies in `heaps`. */
bool graph_overlaps_heap(const struct graph *graph, uint64_t start, uint64_t end);

/* Tells the listener. A stage of the work takes from `first` to `last` of the whole. */
void graph_tell_progress(const struct graph *graph, double first, double last, size_t done, size_t count);

/* Returns NULL unless the node is a Python object. */
static inline const struct python_type *graph_type(const struct graph *graph, uint32_t node)
{
    uint32_t number = graph->nodes.items[node].type;
    return number ? graph->python.types.items[number - 1] : NULL;
}

/* The address of a node's Python object. */
static inline uint64_t graph_object(const struct graph *graph, uint32_t node)
{
    return graph->nodes.items[node].start + graph_type(graph, node)->prefix;
}

/* The memory that the node itself takes up. */
static inline uint64_t graph_bytes(const struct graph *graph, uint32_t node)
{
    if (graph->flags.items[node] & NODE_MEASURED)
        return map_get(&graph->measured, node + 1ULL);
    return graph->nodes.items[node].size;
}

/* Declares `edge`, and points it at each edge from the node in turn. */
#define graph_each_edge(edge_, graph, node)                                                                  \
    for (const struct edge *edge_ = graph_edge_at(graph, node, 0),                                           \
                           *end_ = graph_edge_at(graph, node, (graph)->nodes.items[node].edge_count);        \
         edge_ != end_; edge_++)

static inline const struct edge *graph_edge_at(const struct graph *graph, uint32_t node, uint32_t index)
{
    const struct node *from = &graph->nodes.items[node];
    return from->edge_count ? &graph->edges.items[from->first_edge + index] : NULL;
}
