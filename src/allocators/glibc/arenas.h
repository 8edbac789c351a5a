/* Finds glibc's arenas and their heaps in a target.
 *
 * An "arena" is a set of free lists, and a "heap" is a stretch of memory that it cuts chunks from. The last
 * chunk of an arena's newest heap is its "top", which is the unused rest. The main arena lies in libc's data,
 * and has the memory from brk(). Each other arena lies at the start of its own first heap.
 *
 * Arenas have no symbols, and versions differ in what comes before the bins. So they are found by what they
 * look like, and each is known here by the address of its first bin, called `bins`:
 *
 *      -96                  -16     -8      0                           2048         2072
 *   ... | 10 fast bins       | top   | ...   | 127 bins of two links ... | next  ...  | system bytes
 *
 * The caller frees the vectors that these functions return. */
#pragma once

#include "examine/image.h"

#define ARENA_BINS 127
#define ARENA_BIN_SIZE 16
#define ARENA_FAST_BINS 10

/* Offsets from an arena's first bin. */
#define ARENA_FIRST_FAST_BIN (-96)
#define ARENA_TOP (-16)
#define ARENA_NEXT 2048
#define ARENA_SYSTEM_BYTES 2072 /* one word less in versions that do not count an arena's threads */

struct arenas {
    u64_vec bins;        /* of each arena, starting with the main one */
    bool have_fast_bins; /* the newest versions have none */
};

/* Empty if the process has no glibc, or has not allocated yet. */
struct arenas glibc_find_arenas(const struct image *image, struct target *memory);

static inline uint64_t arena_read_top(struct target *memory, uint64_t bins)
{
    return target_word(memory, bins + ARENA_TOP);
}

/* Until an arena has any memory, its top points back into the arena itself. */
static inline bool arena_has_real_top(uint64_t bins, uint64_t top)
{
    return top - (bins + ARENA_TOP) > ARENA_NEXT;
}

/* The first chunk in a fast bin, or 0. */
static inline uint64_t arena_read_fast_bin(struct target *memory, uint64_t bins, uint64_t bin)
{
    return target_word(memory, bins + ARENA_FIRST_FAST_BIN + sizeof(uint64_t) * bin);
}

/* From `first_chunk` to `end` it is all chunks. */
struct glibc_heap {
    uint64_t start, first_chunk, end;
    uint64_t bins; /* of its arena */
};

typedef VEC(struct glibc_heap) glibc_heap_vec;

/* In the order of their addresses. A heap whose first chunk cannot be found is left out. */
glibc_heap_vec glibc_list_heaps(struct target *memory, const struct arenas *arenas,
                                const struct area_list *areas);

/* Whether a heap of an arena other than the main one seems to hold the address. This reads only that heap's
 * header, so the answer does not depend on what other threads are doing to its chunks. */
bool glibc_may_be_in_other_arena(struct target *memory, uint64_t address);
