/* Lists the blocks of jemalloc from version 5.1 on.
 *
 * jemalloc divides its memory into *extents*, each with a record that its page map leads to. An active extent
 * is one large block, or a *slab* of small ones with a bitmap of those that are free. Any other extent is
 * free. A block in a thread's cache counts as in use, as it does in jemalloc's own statistics. */
#pragma once

#include "allocators/allocator.h"

/* The hook `walk_heap` of struct allocator_blocks. */
void jemalloc_walk_heap(struct heap_walk *walk);
