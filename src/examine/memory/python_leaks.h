/* Decides which of a Python process's unreached blocks are leaks.
 *
 * That no pointer leads to a block does not make it one there. Each source of the graph (lost_graph.h) is
 * judged by these rules, and one that is *excused* counts as reachable, with all that it leads to.
 *
 * 1. Python counts references. An object is lost if its count is higher than the number of pointers to it,
 *    because then nothing can ever bring it to 0. A cycle whose counts are all explained is garbage, which
 * the collector may free at any time. An immortal object is not meant to be freed.
 * 2. Memory that the interpreter has allocated for itself, and that is no object, is not the program's to
 * free.
 * 3. A leak repeats, and set-up does not. Modules make things once and never release them, and the
 * interpreter drops its own references at its exit and those of the threads that it cuts off. So where a
 * block may be such a thing, it takes many of one sort to make a leak. */
#pragma once

#include "examine/memory/lost_graph.h"
#include "examine/python/python_heap.h"

struct unreached_block {
    struct block_object object;
    uint32_t pointers; /* to the object, from all unreached blocks */
    uint32_t stack;    /* 0 for a block of pymalloc's */
    uint64_t size;
    bool is_tracked; /* by the collector */
};

static inline bool has_unheld_references(const struct unreached_block *block)
{
    return block->object.type && block->object.references != PYTHON_IMMORTAL &&
           block->object.references > block->pointers;
}

struct python_suspects {
    const struct catalog *catalog;
    const struct lost_graph *graph;
    const struct node_place *places;
    const struct unreached_block *blocks;
    size_t other_threads; /* that the interpreter may have cut off, at its exit or in a fork */
    size_t extension_modules;
};

/* Whether the interpreter has made the allocation for Python code or for itself, and not for an extension. */
bool is_made_by_interpreter(const struct catalog *catalog, uint32_t stack);

/* Sets the flag of each excused node. Returns how many sources rule 3 has excused that may well be leaks. */
size_t python_leaks_excuse(const struct python_suspects *suspects, bool *is_excused);
