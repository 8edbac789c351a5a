/* Lists the blocks of mimalloc 2, which is also the version in CPython.
 *
 * Its memory is in *segments*, which are aligned to 32 MiB and divided into *slices* of 64 KiB. A run of
 * slices is a *page*, for blocks of one size. A segment starts with a header and a record for each slice. The
 * record of a page's first slice describes the page. */
#pragma once

#include "examine/memory/heap_walk.h"

void mimalloc_walk_segments(struct heap_walk *walk);
