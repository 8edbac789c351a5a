#include "examine/glibc_arenas.h"

#include "examine/glibc_chunks.h"

#define LAST_BIN (16 * (ARENA_BINS - 1))
#define MAX_ARENAS 4096
#define MAX_SEARCHED (16 << 20)
#define LEAST_HEAD_WITH_FAST_BINS 104
#define LARGEST_HEAD 128
#define HEAP_ALIGNMENT (64ULL << 20)
#define HEAP_SIZE_FIELD 16
#define LEAST_HEAP_HEADER 32
#define LONGEST_GAP 128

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

struct arenas glibc_find_arenas(const struct image *image, struct target *memory)
{
    struct arenas arenas = {0};
    vec_each(module, &image->parts) {
        const struct binary *binary = module->file->binary;
        if (module->is_later_part || !binary->variables[VARIABLE_ABORT_MESSAGE])
            continue;
        vec_each(segment, &binary->file->segments)
            if (segment->is_writable &&
                search_data(memory, module->bias + segment->address, segment->size, &arenas))
                return arenas;
    }
    return arenas;
}

/* Versions have headers of different lengths. Nothing in them looks like the size of a first chunk. */
static uint64_t find_first_chunk(struct target *memory, uint64_t from, uint64_t end)
{
    for (uint64_t chunk = (from + 15) & ~15ULL; chunk < from + LONGEST_GAP; chunk += 16) {
        uint64_t header = target_word(memory, chunk + CHUNK_HEADER);
        if (is_chunk_header(header) && header & CHUNK_PREVIOUS_IN_USE &&
            (header & ~CHUNK_FLAGS) <= end - chunk)
            return chunk;
    }
    return 0;
}

/* It ends with its top chunk. A static program has other things at the start of the same area. */
static struct glibc_heap find_main_heap(struct target *memory, const struct area_list *areas, uint64_t bins)
{
    uint64_t top = target_word(memory, bins + ARENA_TOP),
             end = top + (target_word(memory, top + CHUNK_HEADER) & ~CHUNK_FLAGS);
    const struct memory_area *area = area_list_find(areas, top);
    /* It may have grown since the areas were listed. */
    vec_each(other, &areas->areas)
        area = !area_list_find(areas, top) && other->start < top && !strcmp(other->path, "[heap]") ? other
                                                                                                   : area;
    if (!area || area->inode || top - (bins + ARENA_TOP) <= ARENA_NEXT)
        return (struct glibc_heap){0};
    const struct memory_area *first = area, *last = area, *limit = areas->areas.items + areas->areas.count;
    while (first > areas->areas.items && first[-1].end == first->start && !first[-1].inode &&
           first[-1].is_writable)
        first--;
    while (last + 1 < limit && last->end < end && last[1].start == last->end)
        last++;
    end = end > top && (end <= last->end || !strcmp(last->path, "[heap]")) && end - top < MAX_CHUNK
              ? end
              : area->end;
    for (uint64_t field = ARENA_SYSTEM_BYTES; field >= ARENA_SYSTEM_BYTES - 8; field -= 8) {
        uint64_t start = end - target_word(memory, bins + field);
        if (start >= first->start && start <= top && find_first_chunk(memory, start, end))
            return (struct glibc_heap){start, find_first_chunk(memory, start, end), end, 0};
    }
    return (struct glibc_heap){area->start, find_first_chunk(memory, area->start, end), end, 0};
}

/* Another arena's heaps start with its address, and the arena itself is in the first. */
static void add_later_heaps(struct target *memory, const struct memory_area *area, const struct map *arena_at,
                            glibc_heap_vec *heaps)
{
    for (uint64_t start = (area->start + HEAP_ALIGNMENT - 1) & -HEAP_ALIGNMENT;
         start >= area->start && start < area->end; start += HEAP_ALIGNMENT) {
        uint8_t state = PAGE_RESIDENT;
        if (memory->page_map)
            target_page_states(memory, start, 1, &state);
        uint64_t arena = state ? target_word(memory, start) : 0,
                 size = state ? target_word(memory, start + HEAP_SIZE_FIELD) : 0;
        const uint64_t *bins = map_get_pointer(arena_at, arena & -HEAP_ALIGNMENT);
        if (!bins || *bins - arena > LARGEST_HEAD || size > HEAP_ALIGNMENT)
            continue;
        uint64_t from = arena - start < size ? *bins + ARENA_SYSTEM_BYTES : start + LEAST_HEAP_HEADER;
        vec_push(heaps, (struct glibc_heap){start, find_first_chunk(memory, from, start + size), start + size,
                                            *bins});
    }
}

glibc_heap_vec glibc_list_heaps(struct target *memory, const struct arenas *arenas,
                                const struct area_list *areas)
{
    glibc_heap_vec heaps = {0}, walkable = {0};
    struct map arena_at = {0};
    vec_each(bins, &arenas->bins) {
        if (bins != arenas->bins.items) {
            map_put(&arena_at, (*bins & -HEAP_ALIGNMENT) ?: 1)->pointer = bins;
            continue;
        }
        vec_push(&heaps, find_main_heap(memory, areas, *bins));
        heaps.items[0].bins = *bins;
    }
    vec_each(area, &areas->areas)
        if (arena_at.count && area->is_writable && !area->inode && area->end - area->start <= MAX_CHUNK)
            add_later_heaps(memory, area, &arena_at, &heaps);
    vec_each(heap, &heaps)
        if (heap->first_chunk)
            vec_push(&walkable, *heap);
    vec_sort(&walkable, compare_u64);
    vec_free(&heaps);
    map_free(&arena_at);
    return walkable;
}
