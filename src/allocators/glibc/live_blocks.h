/* Lists the blocks that glibc has handed out: those in its arenas, and those with a mapping of their own. */
#pragma once

#include "allocators/allocator.h"

/* The hook `walk_heap` of struct allocator_blocks. */
void glibc_walk_heap(struct heap_walk *walk);
