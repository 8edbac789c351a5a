#include "allocators/glibc/arenas.h"

#include <assert.h>

#include "allocators/glibc/chunks.h"
#include "base/rounding.h"
#include "examine/memory/heap_walk.h"

#define LAST_BIN (ARENA_BIN_SIZE * (ARENA_BINS - 1))
#define MAX_ARENAS 4096
#define MAX_DATA_SEARCHED (16 << 20)
/* An arena's "head" is all that comes before its bins. */
#define LEAST_HEAD_WITH_FAST_BINS 104
#define LARGEST_HEAD 128

/* A heap of another arena starts with a header: the arena's address, the previous heap, its size,
 * and more. */
#define HEAP_SIZE_FIELD 16
/* Each such heap is aligned to the size that it can grow to. That is 64 MiB, but four huge pages under
 * glibc.malloc.hugetlb=2 in versions 2.35 to 2.41. */
#define USUAL_HEAP_LIMIT (64ULL << 20)
#define LEAST_HEAP_ALIGNMENT (8ULL << 20)
#define MOST_HEAP_ALIGNMENT (4ULL << 30)
/* How much of an area is searched for heaps if it is not known where its pages are. */
#define MOST_SEARCHED_BLINDLY (256ULL << 30)
#define LEAST_HEAP_HEADER 32
/* The most that may lie between the known part of a header, or of an arena, and the first chunk. */
#define LONGEST_GAP 128

/* For an address inside an arena, which lies at the start of its first heap. */
static uint64_t start_of_heap_with(uint64_t address)
{
    return round_down(address, LEAST_HEAP_ALIGNMENT);
}

/* glibc treats a bin's two links as those of a chunk. In an empty bin both point at that imaginary chunk. */
static bool is_empty_bin(struct target *memory, uint64_t bin)
{
    uint64_t as_chunk = bin - CHUNK_TO_FORWARD_LINK;
    return target_word(memory, bin) == as_chunk &&
           target_word(memory, as_chunk + CHUNK_TO_BACK_LINK) == as_chunk;
}

/* The arenas form a ring, whose links point `head_size` bytes before the bins. Returns whether there is such
 * a ring from `first` on, and lists it. An arena is known by its last bin, which is never used. */
static bool follow_ring(struct target *memory, uint64_t first, uint64_t head_size, u64_vec *ring)
{
    assert(ring->count == 0);
    uint64_t bins = first;
    while (ring->count < MAX_ARENAS && is_empty_bin(memory, bins + LAST_BIN)) {
        vec_push(ring, bins);
        bins = target_word(memory, bins + ARENA_NEXT) + head_size;
        if (bins == first)
            return true;
    }
    ring->count = 0;
    return false;
}

/* Looks for the main arena in one segment of data, and returns whether it is there. */
static bool search_segment(struct target *memory, uint64_t start, uint64_t size, struct arenas *arenas)
{
    uint64_t end = start + MIN(size, MAX_DATA_SEARCHED);
    for (uint64_t at = round_up(start, HW_WORD); at < end; at += HW_WORD) {
        bool may_be_last_bin = is_empty_bin(memory, at) && !is_empty_bin(memory, at + ARENA_BIN_SIZE);
        if (!may_be_last_bin)
            continue;
        for (uint64_t head_size = HW_WORD; head_size <= LARGEST_HEAD; head_size += HW_WORD) {
            if (follow_ring(memory, at - LAST_BIN, head_size, &arenas->bins)) {
                arenas->have_fast_bins = head_size >= LEAST_HEAD_WITH_FAST_BINS;
                return true;
            }
        }
    }
    return false;
}

struct arenas glibc_find_arenas(const struct image *image, struct target *memory)
{
    struct arenas arenas = {0};
    vec_each(module, &image->parts) {
        const struct binary *binary = module->file->binary;
        /* Only glibc has this variable, whether it is a library or linked statically. */
        bool has_glibc = binary->variables[VARIABLE_ABORT_MESSAGE];
        if (!has_glibc || module->is_later_part)
            continue;
        vec_each(segment, &binary->file->segments)
            if (segment->is_writable &&
                search_segment(memory, module->bias + segment->address, segment->size, &arenas))
                return arenas;
    }
    return arenas;
}

/* The first chunk shortly behind `from`, in a heap that ends at `end`; or 0. What precedes it differs between
 * versions, but nothing in that looks like a first chunk's header. */
static uint64_t find_first_chunk(struct target *memory, uint64_t from, uint64_t end)
{
    for (uint64_t chunk = round_up(from, CHUNK_ALIGNMENT); chunk < from + LONGEST_GAP;
         chunk += CHUNK_ALIGNMENT) {
        uint64_t header = read_chunk_header(memory, chunk);
        bool fits = chunk_size_in(header) <= end - chunk;
        if (chunk_is_arena_header(header) && header & CHUNK_PREVIOUS_IN_USE && fits)
            return chunk;
    }
    return 0;
}

static bool is_brk_area(const struct memory_area *area)
{
    return !strcmp(area->path, "[heap]");
}

/* The area with the main arena's top chunk, or NULL. */
static const struct memory_area *find_area_of_top(const struct area_list *areas, uint64_t top)
{
    const struct memory_area *found = area_list_find(areas, top);
    if (found)
        return found;
    /* The heap may have grown since the areas were listed. */
    vec_each(area, &areas->areas)
        if (area->start < top && is_brk_area(area))
            found = area;
    return found;
}

/* The lowest address of the anonymous, writable memory that runs up to this area without a gap. */
static uint64_t start_of_adjoining_areas(const struct area_list *areas, const struct memory_area *area)
{
    while (area > areas->areas.items) {
        const struct memory_area *below = area - 1;
        if (below->end != area->start || below->inode || !below->is_writable)
            break;
        area = below;
    }
    return area->start;
}

/* The main heap ends with its top chunk. If that chunk's size cannot be right, the end of its area
 * must do. */
static uint64_t find_end_of_main_heap(struct target *memory, const struct area_list *areas,
                                      const struct memory_area *area_of_top, uint64_t top)
{
    uint64_t size = chunk_size_in(read_chunk_header(memory, top));
    if (!size || size >= CHUNK_MAX_SIZE)
        return area_of_top->end;
    uint64_t end = top + size;
    const struct memory_area *last = area_of_top;
    const struct memory_area *highest = &areas->areas.items[areas->areas.count - 1];
    while (last < highest && last->end < end && last[1].start == last->end)
        last++;
    bool may_have_grown = is_brk_area(last);
    return end <= last->end || may_have_grown ? end : area_of_top->end;
}

/* Its `first_chunk` is 0 if it cannot be found. */
static struct glibc_heap find_main_heap(struct target *memory, const struct area_list *areas, uint64_t bins)
{
    struct glibc_heap heap = {.bins = bins};
    uint64_t top = arena_read_top(memory, bins);
    const struct memory_area *area = find_area_of_top(areas, top);
    if (!area || !area_is_anonymous(area) || !arena_has_real_top(bins, top))
        return heap;
    heap.end = find_end_of_main_heap(memory, areas, area, top);

    /* A static program has other things at the start of the same area. So the heap's start is worked out from
     * the arena's count of its bytes, which is in one of two places. */
    static const uint64_t count_offsets[] = {ARENA_SYSTEM_BYTES, ARENA_SYSTEM_BYTES - HW_WORD};
    uint64_t lowest_start = start_of_adjoining_areas(areas, area);
    for (size_t i = 0; i < COUNT_OF(count_offsets); i++) {
        heap.start = heap.end - target_word(memory, bins + count_offsets[i]);
        if (heap.start < lowest_start || heap.start > top)
            continue;
        heap.first_chunk = find_first_chunk(memory, heap.start, heap.end);
        if (heap.first_chunk)
            return heap;
    }
    heap.start = area->start;
    heap.first_chunk = find_first_chunk(memory, heap.start, heap.end);
    return heap;
}

/* The heap of another arena that starts at this address. Its `first_chunk` is 0 if there is none.
 * `bins_by_heap` leads from the start of each arena's first heap to its bins. */
static struct glibc_heap read_other_heap(struct target *memory, uint64_t start, uint64_t area_end,
                                         const struct map *bins_by_heap)
{
    const struct glibc_heap none = {0};
    uint64_t arena = target_word(memory, start);
    uint64_t size = target_word(memory, start + HEAP_SIZE_FIELD);
    uint64_t bins = map_get(bins_by_heap, start_of_heap_with(arena) + 1);
    if (!bins || bins - arena > LARGEST_HEAD || size % HW_PAGE ||
        size > MAX(area_end - start, USUAL_HEAP_LIMIT))
        return none;
    bool holds_arena = arena - start < size;
    uint64_t behind_header = holds_arena ? bins + ARENA_SYSTEM_BYTES : start + LEAST_HEAP_HEADER;
    return (struct glibc_heap){
        .start = start,
        .first_chunk = find_first_chunk(memory, behind_header, start + size),
        .end = start + size,
        .bins = bins,
    };
}

bool glibc_may_be_in_other_arena(struct target *memory, uint64_t address)
{
    for (uint64_t alignment = LEAST_HEAP_ALIGNMENT; alignment <= MOST_HEAP_ALIGNMENT; alignment *= 2) {
        uint64_t start = round_down(address, alignment);
        uint64_t arena = target_word(memory, start);
        uint64_t size = target_word(memory, start + HEAP_SIZE_FIELD);
        uint64_t arena_offset = arena - start_of_heap_with(arena);
        bool names_arena = arena_offset >= LEAST_HEAP_HEADER && arena_offset <= LONGEST_GAP;
        bool holds_address = size % HW_PAGE == 0 && address - start < size;
        if (names_arena && holds_address)
            return true;
    }
    return false;
}

static void add_other_heaps(struct target *memory, const struct memory_area *area,
                            const struct map *bins_by_heap, glibc_heap_vec *heaps)
{
    if (!area->is_writable || !area_is_anonymous(area) || area->end - area->start > CHUNK_MAX_SIZE)
        return;
    address_range_vec ranges = {0};
    if (area->resident)
        ranges = present_pages_find(memory, area).ranges;
    else /* The areas may not have been measured. */
        vec_push(&ranges,
                 (struct address_range){area->start, MIN(area->end, area->start + MOST_SEARCHED_BLINDLY)});
    uint64_t start = 0;
    vec_each(range, &ranges) {
        /* The first test ends the loop if the address wraps around. */
        start = MAX(start, round_up(range->start, LEAST_HEAP_ALIGNMENT));
        while (start >= range->start && start < range->end) {
            struct glibc_heap heap = read_other_heap(memory, start, area->end, bins_by_heap);
            if (heap.first_chunk)
                vec_push(heaps, heap);
            /* A block inside the heap could look like the start of another. */
            start = round_up(MAX(start + 1, heap.first_chunk ? heap.end : 0), LEAST_HEAP_ALIGNMENT);
        }
    }
    vec_free(&ranges);
}

glibc_heap_vec glibc_list_heaps(struct target *memory, const struct arenas *arenas,
                                const struct area_list *areas)
{
    glibc_heap_vec heaps = {0};
    if (!arenas->bins.count)
        return heaps;
    struct glibc_heap main_heap = find_main_heap(memory, areas, arenas->bins.items[0]);
    if (main_heap.first_chunk)
        vec_push(&heaps, main_heap);
    if (arenas->bins.count == 1)
        return heaps;

    struct map bins_by_heap = {0}; /* by address plus one, since 0 is no key */
    for (size_t i = 1; i < arenas->bins.count; i++) {
        uint64_t bins = arenas->bins.items[i];
        map_put(&bins_by_heap, start_of_heap_with(bins) + 1)->value = bins;
    }
    vec_each(area, &areas->areas)
        add_other_heaps(memory, area, &bins_by_heap, &heaps);
    map_free(&bins_by_heap);
    static_assert(offsetof(struct glibc_heap, start) == 0, "compare_u64 sorts by the first member");
    vec_sort(&heaps, compare_u64);
    return heaps;
}
