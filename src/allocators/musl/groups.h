/* Lists the blocks of musl. slots.h has the terms.
 *
 * The groups' records lie in pages of their own, which form a list. Each such page starts with a secret that
 * is also in the allocator's global state. A record has bitmaps of its group's free slots. */
#pragma once

#include "allocators/allocator.h"

/* The hook `walk_heap` of struct allocator_blocks. */
void musl_walk_heap(struct heap_walk *walk);
