/* Lists the blocks of gperftools' tcmalloc, and asks it for its statistics.
 *
 * Its memory is divided into runs of pages, each with a record that its page map leads to. A run in use is
 * one large block, or holds small ones of one size class and a list of those that are free. A freed block
 * that is still in a thread's cache, or on its way between threads, is in no such list. */
#pragma once

#include "allocators/allocator.h"

/* The hooks `walk_heap` and `ask_usage` of struct allocator_blocks. */
void tcmalloc_walk_heap(struct heap_walk *walk);
bool tcmalloc_ask_usage(struct allocator_inquiry *inquiry, struct stated_usage *usage);
