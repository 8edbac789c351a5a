/* Finds where in an area the pages are, so that a search need not ask about each address.
 *
 * A page is *present* if it is resident or swapped out. A sanitizer or a garbage collector may map terabytes
 * and use a few pages of them. From Linux 6.7 the kernel can list those. An older one only answers for each
 * page in turn. There the area is searched from both ends, up to a limit that grows with what is
 * present. The search is complete if as many pages have turned up as smaps counts. */
#pragma once

#include "examine/threads/thread_stacks.h"

typedef VEC(struct address_range) address_range_vec;

struct present_pages {
    address_range_vec ranges; /* in order; they may take in pages that are not present */
    bool is_complete;         /* otherwise some present pages lie in none of them */
};

/* `area` must be as target_measure_areas() gave it. The caller frees the ranges. */
struct present_pages present_pages_find(struct target *memory, const struct memory_area *area);
/* The same without the kernel's help, which is what that falls back on. */
struct present_pages present_pages_search(struct target *memory, const struct memory_area *area);
