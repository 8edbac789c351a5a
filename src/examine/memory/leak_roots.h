/* Decides which memory a search for leaks must leave out.
 *
 * The search (leak_scan.h) starts from its *roots*: the registers, and all of the process's memory apart from
 * its live blocks and its *dead memory*. Dead memory may still hold old pointers, but the program will never
 * read them: freed blocks, the allocators' own records, and the unused parts of stacks.
 *
 * If dead memory is overlooked, a leak may be missed. If live memory is taken for dead, a correct program is
 * accused. So memory counts as dead only where that is certain. */
#pragma once

#include "examine/process.h"
#include "examine/threads/thread_stacks.h"
#include "model/model.h"

typedef VEC(struct address_range) range_vec;

/* The process that is being searched. All of this is borrowed. */
struct root_search {
    struct examined_process *process;
    const struct catalog *catalog;
    const struct space *space;
    struct target *memory;
    struct page_reader *reader;
    const struct area_list *areas;
    const hw_thread_vec *threads;
    bool is_still; /* no thread runs, and the ledger has every call */
};

/* The dead memory that has been found so far. Allocators add theirs through a hook. */
struct dead_list {
    const struct root_search *search;
    range_vec ranges;
};

/* Adds a range, or extends the latest one if the two adjoin. */
void dead_list_add(struct dead_list *dead, uint64_t start, uint64_t end);

/* Returns the dead ranges, sorted by their starts. They may overlap. The caller frees the vector. */
range_vec find_dead_memory(const struct root_search *search);
