/* Lists the blocks of mimalloc 3.
 *
 * It reserves large *arenas*, and divides them into *slices* of 64 KiB. A run of slices is a *page*, for
 * blocks of one size, with a record that its page map leads to. A page may also be a mapping of its own. */
#pragma once

#include "examine/memory/heap_walk.h"

void mimalloc_walk_arenas(struct heap_walk *walk);
