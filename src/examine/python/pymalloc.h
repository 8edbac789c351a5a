/* Recognizes the memory of pymalloc, CPython's allocator for small objects, and counts the objects by type.
 *
 * pymalloc divides its memory into *pools*. A pool is aligned to its size, and has blocks of one size:
 *
 *     | header | block | block | block | block | never used yet |
 *                                              ^ next_offset
 *
 * Its free blocks form a list, through their first words. Nothing here needs a symbol of the interpreter: a
 * pool is known by a header whose fields agree with each other. */
#pragma once

#include "examine/memory/survey_tally.h"

/* The caller sets the first three, which are borrowed, and zeroes the rest. */
struct object_census {
    struct examined_process *process;
    struct target *memory;
    struct page_reader *reader;
    struct map names;         /* from what may be a type's address to its name, or 0, plus one */
    struct ranked_sums types; /* the result: objects and their bytes, by the name of their type */
};

/* Returns the size of the pool that starts with this page, or 0. `page` has the words at `address`. */
uint64_t pymalloc_pool_size(const uint64_t *page, uint64_t address);

typedef void pymalloc_visitor(void *context, uint64_t block, uint64_t size);
/* Visits the blocks in use of the pool at that address, in order. */
void pymalloc_visit_blocks(struct page_reader *reader, uint64_t pool, pymalloc_visitor *visit, void *context);
/* Adds the objects of the pool at that address. Blocks that hold something else are left out. */
void pymalloc_count_objects(struct object_census *census, uint64_t pool);
void object_census_free(struct object_census *census);
