/* Lists the blocks in use in a page that serves one size class, and whose free blocks are linked through
 * their first words, as in gperftools and mimalloc. */
#pragma once

#include "examine/memory/heap_walk.h"

struct linked_page {
    uint64_t start, block_size, block_count;
    uint64_t free_lists[3]; /* the first block of each, or 0 */
};

/* One for all pages of a walk. Zero it first. */
struct linked_pages {
    byte_vec is_free; /* for each block of the page at hand */
    uint64_t sound_lists, broken_lists;
};

/* If a list leads out of the page, the blocks behind that link are taken to be in use. */
void linked_pages_add(struct linked_pages *pages, struct heap_walk *walk, const struct linked_page *page);
/* Frees what it holds. A few broken lists are normal in a running process. If there are many, this gives the
 * walk's copy a problem. */
void linked_pages_finish(struct linked_pages *pages, struct heap_walk *walk);
