/* Finding glibc's arenas by what they look like, since they have no symbols and versions lay them out
 * differently. */
#pragma once

#include "examine/image.h"

#define ARENA_BINS 127
#define ARENA_FAST_BINS 10
/* From an arena's first bin. */
#define ARENA_TOP (-16)
#define ARENA_FIRST_FAST_BIN (-96)
#define ARENA_NEXT 2048
#define ARENA_SYSTEM_BYTES 2072 /* a word less where it does not count its threads */

struct arenas {
    u64_vec bins; /* the address of each arena's first, starting with the main arena */
    bool have_fast_bins;
};

/* Empty if the process has no glibc, or it has not allocated yet. */
struct arenas glibc_find_arenas(const struct image *image, struct target *memory);

/* A stretch of memory that is all chunks from `first_chunk` on. */
struct glibc_heap {
    uint64_t start, first_chunk, end;
    uint64_t bins; /* of its arena */
};

typedef VEC(struct glibc_heap) glibc_heap_vec;

/* In the order of their addresses. */
glibc_heap_vec glibc_list_heaps(struct target *memory, const struct arenas *arenas,
                                const struct area_list *areas);
