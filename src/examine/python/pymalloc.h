/* CPython's pools of small objects, known by their headers. */
#pragma once

#include "examine/memory/survey_tally.h"

/* Zeroed but for the first three. */
struct object_census {
    struct examined_process *process;
    struct target *memory;
    struct page_reader *reader;
    struct map names;         /* by what may be a type's address: its name plus one */
    struct ranked_sums types; /* by name */
};

/* The size of the pool that starts with this page, or 0. */
uint64_t pymalloc_pool_size(const uint64_t *page, uint64_t address);
void pymalloc_count_objects(struct object_census *census, uint64_t pool);
void object_census_free(struct object_census *census);
