/* Where a search for pointers starts: all of a process's memory but its live blocks and what is known to be
 * dead. */
#pragma once

#include "examine/process.h"
#include "examine/threads/thread_stacks.h"
#include "model/model.h"

typedef VEC(struct address_range) range_vec;

struct root_search {
    const struct examined_process *process;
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

/* Sorted, and they may overlap: free memory, the allocator's own records, and stacks below their pointers. */
range_vec find_dead_memory(const struct root_search *search);
