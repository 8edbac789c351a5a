/* Finds an allocator's records through its *page map*: the radix tree that leads from the number of a page to
 * the record of the memory there. jemalloc, gperftools and mimalloc 3 each have one.
 *
 *     global variables --> [middle table -->] leaf --> record
 *
 * The root has no symbol in a stripped file. So each pointer in the allocator's global variables is tried. A
 * leaf is recognized by its records, which lie at the index that their own address gives. */
#pragma once

#include "examine/memory/heap_walk.h"

/* The memory that a record describes, in the allocator's own pages. `count` is 0 if it is no record. */
struct page_run {
    uint64_t first, count;
};

struct page_map_shape {
    uint8_t page_shift;  /* the binary logarithm of the allocator's page size */
    uint8_t middle_bits; /* of the index into a middle table; 0 if the globals point straight at leaves */
    uint8_t leaf_bits;
    uint8_t entry_words; /* an entry of a leaf starts with the pointer to its record */
    uint64_t pointer_mask;
    struct page_run (*read_run)(const struct heap_walk *walk, const struct page_map_shape *shape,
                                uint64_t record);
    const void *record_layout; /* for `read_run`, if it needs one */
};

struct page_map_entry {
    uint64_t record;
    struct page_run run;
};

typedef VEC(struct page_map_entry) page_map_entry_vec;

/* Lists each record once. The result is empty if the copy has no page map of that shape. The caller frees it.
 */
page_map_entry_vec page_map_read(struct heap_walk *walk, const struct page_map_shape *shape);
