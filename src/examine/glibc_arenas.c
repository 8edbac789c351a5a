#include "examine/glibc_arenas.h"

#define LAST_BIN (16 * (ARENA_BINS - 1))
#define MAX_ARENAS 4096
#define MAX_SEARCHED (16 << 20)
#define LEAST_HEAD_WITH_FAST_BINS 104
#define LARGEST_HEAD 128

/* A bin's two links pretend to be a chunk's. The last bin is never used. */
static bool is_empty_bin(struct target *memory, uint64_t bin)
{
    return target_word(memory, bin) == bin - 16 && target_word(memory, bin + 8) == bin - 16;
}

/* The arenas form a ring, whose links point `head` bytes before the bins. */
static bool follow_ring(struct target *memory, uint64_t first, uint64_t head, u64_vec *ring)
{
    ring->count = 0;
    for (uint64_t bins = first; ring->count < MAX_ARENAS && is_empty_bin(memory, bins + LAST_BIN);) {
        vec_push(ring, bins);
        bins = target_word(memory, bins + ARENA_NEXT) + head;
        if (bins == first)
            return true;
    }
    ring->count = 0;
    return false;
}

static bool search_data(struct target *memory, uint64_t start, uint64_t size, struct arenas *arenas)
{
    for (uint64_t at = (start + 7) & ~7ULL; at < start + MIN(size, MAX_SEARCHED); at += 8) {
        if (!is_empty_bin(memory, at) || is_empty_bin(memory, at + 16))
            continue;
        for (uint64_t head = 8; head <= LARGEST_HEAD; head += 8) {
            arenas->have_fast_bins = head >= LEAST_HEAD_WITH_FAST_BINS;
            if (follow_ring(memory, at - LAST_BIN, head, &arenas->bins))
                return true;
        }
    }
    return false;
}

struct arenas glibc_find_arenas(const struct heap_exam *exam)
{
    struct arenas arenas = {0};
    vec_each(module, &exam->image->parts) {
        const struct binary *binary = module->file->binary;
        if (module->is_later_part || !binary->variables[VARIABLE_ABORT_MESSAGE])
            continue;
        vec_each(segment, &binary->file->segments)
            if (segment->is_writable &&
                search_data(exam->memory, module->bias + segment->address, segment->size, &arenas))
                return arenas;
    }
    return arenas;
}
