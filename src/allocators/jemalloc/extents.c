#include "allocators/jemalloc/extents.h"

#include "allocators/common/page_maps.h"

/* Offsets in an extent's record. The low bits of its size hold a serial number. */
#define RECORD_BITS 0
#define RECORD_ADDRESS 8
#define RECORD_SIZE 16
#define RECORD_BITMAP 64
#define RECORD_ALIGNMENT 64
#define LARGEST_EXTENT (1ULL << 44)

#define SLAB_BIT (1ULL << 12)
#define SIZE_CLASS_BITS 8
#define CLASSES_PER_DOUBLING 4
#define LEAST_BLOCK 8

/* Where a record's first word has the extent's state, which is 0 if it is active. The size class follows. */
struct bit_layout {
    uint8_t state_shift, state_bits;
};

/* What differs between builds. Each is decided by which choice fits the most slabs. */
struct build {
    struct bit_layout bits;
    uint64_t quantum; /* the step between the smallest size classes */
};

static const struct build builds[] = {
    {{17, 3}, 16}, /* 5.3 */
    {{16, 2}, 16}, /* 5.1 and 5.2 */
    {{17, 3}, 8},  /* the same, as Redis builds them */
    {{16, 2}, 8},
};

static struct page_run read_run(const struct heap_walk *walk, const struct page_map_shape *shape,
                                uint64_t record)
{
    uint64_t address = heap_walk_word(walk, record + RECORD_ADDRESS);
    uint64_t size = heap_walk_word(walk, record + RECORD_SIZE);
    /* A free extent may have been made inaccessible, so any area will do. */
    if (size > LARGEST_EXTENT || address % RECORD_ALIGNMENT || !area_list_find(walk->areas, address))
        return (struct page_run){0};
    uint64_t pages = size >> shape->page_shift;
    if (!area_list_find(walk->areas, address + (pages << shape->page_shift) - (1ULL << shape->page_shift)))
        return (struct page_run){0};
    return (struct page_run){.first = address >> shape->page_shift, .count = pages};
}

/* With 48 bits of address, an entry keeps flags in the pointer's spare bits. With 57, they have a word of
 * their own, and the tree has another level. */
#define POINTER_BITS(count) ((1ULL << (count)) - RECORD_ALIGNMENT)
static const struct page_map_shape shapes[] = {
    {.page_shift = 12,
     .leaf_bits = 18,
     .entry_words = 1,
     .pointer_mask = POINTER_BITS(48),
     .read_run = read_run},
    {.page_shift = 12,
     .middle_bits = 15,
     .leaf_bits = 15,
     .entry_words = 2,
     .pointer_mask = POINTER_BITS(57),
     .read_run = read_run},
    {.page_shift = 14,
     .leaf_bits = 17,
     .entry_words = 1,
     .pointer_mask = POINTER_BITS(48),
     .read_run = read_run},
    {.page_shift = 16,
     .leaf_bits = 16,
     .entry_words = 1,
     .pointer_mask = POINTER_BITS(48),
     .read_run = read_run},
};

/* The classes go up by one quantum at first. From four of those on, each doubling has four classes. */
static uint64_t size_of_class(uint64_t number, uint64_t quantum)
{
    if (quantum > LEAST_BLOCK) {
        if (number == 0)
            return LEAST_BLOCK;
        number--;
    }
    uint64_t group = number / CLASSES_PER_DOUBLING, steps = number % CLASSES_PER_DOUBLING + 1;
    if (group == 0)
        return steps * quantum;
    uint64_t step = group > 40 ? LARGEST_EXTENT : quantum << (group - 1);
    return (CLASSES_PER_DOUBLING + steps) * step;
}

struct extent {
    uint64_t record, start, size;
    bool is_active, is_slab;
    uint64_t block_size;
};

static struct extent read_extent(const struct heap_walk *walk, const struct page_map_entry *entry,
                                 unsigned page_shift, const struct build *build)
{
    uint64_t bits = heap_walk_word(walk, entry->record + RECORD_BITS);
    uint64_t from_state = bits >> build->bits.state_shift;
    uint64_t size_class = (from_state >> build->bits.state_bits) % (1U << SIZE_CLASS_BITS);
    return (struct extent){.record = entry->record,
                           .start = entry->run.first << page_shift,
                           .size = entry->run.count << page_shift,
                           .is_active = from_state % (1U << build->bits.state_bits) == 0,
                           .is_slab = bits & SLAB_BIT,
                           .block_size = size_of_class(size_class, build->quantum)};
}

/* A slab has the fewest pages that its blocks fill exactly. A large block has its class's size, and perhaps a
 * page more. */
static bool has_expected_size(const struct extent *extent, unsigned page_shift)
{
    uint64_t page = 1ULL << page_shift;
    if (!extent->is_slab)
        return extent->size - extent->block_size <= page;
    uint64_t common_power_of_two = MIN(extent->block_size & -extent->block_size, page);
    return extent->size == extent->block_size / common_power_of_two * page;
}

/* Returns NULL unless some build fits most of the extents that it takes for active. */
static const struct build *choose_build(const struct heap_walk *walk, const page_map_entry_vec *entries,
                                        unsigned page_shift)
{
    const struct build *best = NULL;
    int64_t best_score = 0;
    for (size_t i = 0; i < COUNT_OF(builds); i++) {
        int64_t score = 0;
        vec_each(entry, entries) {
            struct extent extent = read_extent(walk, entry, page_shift, &builds[i]);
            if (extent.is_active && has_expected_size(&extent, page_shift))
                score++;
            else if (extent.is_slab)
                score--;
        }
        if (score > best_score) {
            best = &builds[i];
            best_score = score;
        }
    }
    return best;
}

static void add_blocks_of_slab(struct heap_walk *walk, const struct extent *slab)
{
    uint64_t free_bits = 0;
    for (uint64_t i = 0; i < slab->size / slab->block_size && heap_walk_step(walk); i++) {
        if (i % 64 == 0)
            free_bits = heap_walk_word(walk, slab->record + RECORD_BITMAP + i / 8);
        if (!(free_bits >> i % 64 & 1))
            heap_walk_add_block(walk, slab->start + i * slab->block_size, slab->block_size);
    }
}

static void add_extent(struct heap_walk *walk, const struct extent *extent)
{
    if (!heap_walk_add_span(walk, extent->start, extent->size) || !extent->is_active)
        return;
    if (extent->is_slab) {
        add_blocks_of_slab(walk, extent);
        return;
    }
    /* A large block starts at a random place in its first page. */
    uint64_t block = heap_walk_word(walk, extent->record + RECORD_ADDRESS);
    uint64_t offset = block - extent->start;
    if (offset < extent->size)
        heap_walk_add_block(walk, block, MIN(extent->block_size, extent->size - offset));
}

void jemalloc_walk_heap(struct heap_walk *walk)
{
    const struct build *build = NULL;
    for (size_t i = 0; !build && i < COUNT_OF(shapes); i++) {
        page_map_entry_vec entries = page_map_read(walk, &shapes[i]);
        build = choose_build(walk, &entries, shapes[i].page_shift);
        for (size_t j = 0; build && j < entries.count; j++) {
            struct extent extent = read_extent(walk, &entries.items[j], shapes[i].page_shift, build);
            add_extent(walk, &extent);
        }
        vec_free(&entries);
    }
}
