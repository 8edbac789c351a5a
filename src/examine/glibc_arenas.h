/* Finding glibc's arenas by what they look like, since they have no symbols and versions lay them out
 * differently. */
#pragma once

#include "examine/heap_walker.h"

#define ARENA_BINS 127
#define ARENA_FAST_BINS 10
/* From an arena's first bin. */
#define ARENA_TOP (-16)
#define ARENA_FIRST_FAST_BIN (-96)
#define ARENA_NEXT 2048

struct arenas {
    u64_vec bins; /* the address of each arena's first, starting with the main arena */
    bool have_fast_bins;
};

/* Empty if the process has no glibc, or it has not allocated yet. */
struct arenas glibc_find_arenas(const struct heap_exam *exam);
