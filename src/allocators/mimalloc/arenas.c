#include "allocators/mimalloc/arenas.h"

#include "allocators/common/linked_pages.h"
#include "allocators/common/page_maps.h"
#include "base/rounding.h"

#define SLICE_SHIFT 16
#define LEAF_BITS 13 /* of the page map */
#define SLICE_SIZE (1ULL << SLICE_SHIFT)

/* The list of blocks that other threads have freed has flags in these bits. */
#define FOREIGN_LIST_FLAGS 3ULL
#define LARGEST_BLOCK (1ULL << 44)

/* Offsets in an arena's record. Its owner is a global variable, which lists the arenas. */
#define ARENA_OWNER 24
#define ARENA_SLICES 32 /* from 3.2 one word later, behind a smaller number */
#define ARENA_START 40  /* where the record is not at the start, as in 3.6; the slices then follow this */
#define LARGEST_OWNER 4096

/* Offsets in a page's record. */
struct record_layout {
    uint8_t free_list, local_list, foreign_list;
    /* The number of blocks that have been put on a free list so far. The number that fit follows it. */
    uint8_t capacity;
    uint8_t block_size;
    /* The first block's address, or its distance from the record. That takes only the lower half of a word.
     */
    uint8_t start;
    uint8_t distance_unit;
};

static const struct record_layout record_layouts[] = {
    /* 3.0 to 3.4 */
    {.free_list = 8,
     .local_list = 24,
     .foreign_list = 32,
     .capacity = 18,
     .block_size = 40,
     .start = 48,
     .distance_unit = HW_WORD},
    /* 3.6 */
    {.free_list = 16,
     .local_list = 24,
     .foreign_list = 64,
     .capacity = 56,
     .block_size = 32,
     .start = 48,
     .distance_unit = 1},
};

static uint64_t read_page_start(const struct heap_walk *walk, const struct record_layout *layout,
                                uint64_t record)
{
    uint64_t field = heap_walk_word(walk, record + layout->start);
    bool is_address = field > record && heap_walk_is_anonymous(walk, field);
    return is_address ? field : record + (uint64_t)(uint32_t)field * layout->distance_unit;
}

static struct linked_page read_page(const struct heap_walk *walk, const struct record_layout *layout,
                                    uint64_t record)
{
    return (struct linked_page){
        .start = read_page_start(walk, layout, record),
        .block_size = heap_walk_word(walk, record + layout->block_size),
        .block_count = heap_walk_field(walk, record + layout->capacity, sizeof(uint16_t)),
        .free_lists = {heap_walk_word(walk, record + layout->free_list),
                       heap_walk_word(walk, record + layout->local_list),
                       heap_walk_word(walk, record + layout->foreign_list) & ~FOREIGN_LIST_FLAGS},
    };
}

static struct page_run read_run(const struct heap_walk *walk, const struct page_map_shape *shape,
                                uint64_t record)
{
    const struct record_layout *layout = shape->record_layout;
    struct linked_page page = read_page(walk, layout, record);
    uint64_t reserved = heap_walk_field(walk, record + layout->capacity + sizeof(uint16_t), sizeof(uint16_t));
    bool has_possible_size =
        page.block_size && page.block_size % HW_WORD == 0 && page.block_size < LARGEST_BLOCK;
    if (!has_possible_size || !page.block_count || page.block_count > reserved)
        return (struct page_run){0};
    uint64_t end = page.start + reserved * page.block_size;
    if (page.start <= record || !heap_walk_is_anonymous(walk, page.start) ||
        !area_list_find(walk->areas, end - 1))
        return (struct page_run){0};
    uint64_t first = page.start >> shape->page_shift;
    return (struct page_run){.first = first,
                             .count = (round_up(end, SLICE_SIZE) >> shape->page_shift) - first};
}

struct arena_search {
    struct heap_walk *walk;
    address_range_vec arenas;
    bool is_known_empty;
};

static bool is_in_arena(const struct arena_search *search, uint64_t address)
{
    vec_each(arena, &search->arenas)
        if (address >= arena->start && address < arena->end)
            return true;
    return false;
}

static struct address_range read_arena(const struct heap_walk *walk, uint64_t record)
{
    uint64_t start = heap_walk_word(walk, record + ARENA_START);
    uint64_t slices = heap_walk_word(walk, record + ARENA_START + HW_WORD);
    if (start % SLICE_SIZE || !heap_walk_is_anonymous(walk, start)) {
        start = record;
        slices = MAX(heap_walk_word(walk, record + ARENA_SLICES),
                     heap_walk_word(walk, record + ARENA_SLICES + HW_WORD));
    }
    return (struct address_range){start, start + MIN(slices, UINT32_MAX) * SLICE_SIZE};
}

static bool note_if_arena(void *context, uint64_t place, uint64_t word)
{
    struct arena_search *search = context;
    const struct heap_walk *walk = search->walk;
    if (word % SLICE_SIZE || !heap_walk_is_anonymous(walk, word))
        return true;
    bool is_listed_by_owner = place - heap_walk_word(walk, word + ARENA_OWNER) < LARGEST_OWNER;
    if (!is_listed_by_owner || is_in_arena(search, word))
        return true;
    /* A pool of pymalloc's also points back at the list that it is in, but has no sound size. */
    struct address_range arena = read_arena(walk, word);
    if (arena.end > arena.start && area_list_find(walk->areas, arena.end - 1))
        vec_push(&search->arenas, arena);
    return search->arenas.count < LARGEST_OWNER / HW_WORD;
}

/* Returns whether the copy has pages whose records have this layout. */
static bool add_pages(struct heap_walk *walk, const struct arena_search *search,
                      const struct record_layout *layout)
{
    const struct page_map_shape shape = {.page_shift = SLICE_SHIFT,
                                         .middle_bits = 19,
                                         .leaf_bits = LEAF_BITS,
                                         .entry_words = 1,
                                         .pointer_mask = UINT64_MAX,
                                         .read_run = read_run,
                                         .record_layout = layout};
    page_map_entry_vec entries = page_map_read(walk, &shape);
    struct linked_pages pages = {0};
    vec_each(entry, &entries) {
        struct linked_page page = read_page(walk, layout, entry->record);
        /* The page may have been freed since the map was read. */
        if (read_run(walk, &shape, entry->record).first != entry->run.first)
            continue;
        if (is_in_arena(search, page.start) ||
            heap_walk_add_span(walk, page.start, page.block_count * page.block_size))
            linked_pages_add(&pages, walk, &page);
    }
    linked_pages_finish(&pages, walk);
    bool has_pages = entries.count > 0;
    vec_free(&entries);
    return has_pages;
}

/* Whether the table at `root` has a leaf for the start of the arena, and no page anywhere in the arena. */
static bool maps_no_page(struct heap_walk *walk, uint64_t root, struct address_range arena)
{
    for (uint64_t slice = arena.start / SLICE_SIZE; slice < arena.end / SLICE_SIZE; slice++) {
        uint64_t leaf = heap_walk_word(walk, root + (slice >> LEAF_BITS) * HW_WORD);
        bool is_leaf = leaf % HW_PAGE == 0 && heap_walk_is_anonymous(walk, leaf);
        if (!heap_walk_step(walk) || (!is_leaf && (leaf || slice == arena.start / SLICE_SIZE)))
            return false;
        if (is_leaf && heap_walk_word(walk, leaf + slice % (1U << LEAF_BITS) * HW_WORD))
            return false;
    }
    return true;
}

static bool try_as_empty_page_map(void *context, uint64_t place, uint64_t word)
{
    struct arena_search *search = context;
    (void)place;
    if (word % HW_PAGE || !heap_walk_is_anonymous(search->walk, word) || is_in_arena(search, word))
        return true;
    vec_each(arena, &search->arenas)
        if (!maps_no_page(search->walk, word, *arena))
            return true;
    search->is_known_empty = true;
    return false;
}

void mimalloc_walk_arenas(struct heap_walk *walk)
{
    struct arena_search search = {.walk = walk};
    heap_walk_search_globals(walk, note_if_arena, &search);
    /* The search for a page map takes time in a large file, such as a Python that has mimalloc but does not
     * use it. */
    if (!search.arenas.count && !allocator_copy_serves_process(walk->copy))
        return;
    vec_each(arena, &search.arenas)
        heap_walk_add_span(walk, arena->start, arena->end - arena->start);
    bool has_pages = false;
    for (size_t i = 0; !has_pages && i < COUNT_OF(record_layouts); i++)
        has_pages = add_pages(walk, &search, &record_layouts[i]);
    /* All may have been freed. But the blocks of a later version must not be called free. */
    if (search.arenas.count && !has_pages)
        heap_walk_search_globals(walk, try_as_empty_page_map, &search);
    if (search.arenas.count && !has_pages && !search.is_known_empty)
        walk->copy->problem = "it has no pages of a version that heapwarden knows";
    vec_free(&search.arenas);
}
