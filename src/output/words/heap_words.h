/* What a survey of memory says of each allocator in a process, and what to do about the memory that one
 * keeps. */
#pragma once

#include "model/catalog.h"
#include "model/footprint.h"

/* One copy of an allocator. The texts are the catalog's, and the numbers are bytes. */
struct heap_figures {
    const char *allocator, *path;
    uint64_t in_use, resident_in_use;
    uint64_t kept, returned;
};

typedef VEC(struct heap_figures) heap_figures_vec;

/* Those that keep the most come first. The caller frees the vector. */
heap_figures_vec heaps_in_figures(const struct catalog *catalog, const event_vec *figures);

/* The caller frees the texts that the rest return. */

/* Such as "jemalloc", or "mimalloc in libarrow.so.2500" for a copy that another file has built in. */
char *heap_title(const struct heap_figures *heap);
/* What the free memory is, and which allocator keeps the most of it, as a phrase that can follow "is". */
char *heap_kept_phrase(const struct catalog *catalog, const event_vec *figures);
/* How to make this allocator return what it keeps. `figures` are those of the whole survey. */
char *heap_remedy(const struct heap_figures *heap, const event_vec *figures);
/* The same for the allocator that keeps the most. */
char *heap_first_remedy(const struct catalog *catalog, const event_vec *figures);
