#include "allocators/mimalloc/arenas.h"

#include "allocators/common/linked_pages.h"
#include "allocators/common/page_maps.h"
#include "base/rounding.h"

#define SLICE_SHIFT 16
#define SLICE_SIZE (1ULL << SLICE_SHIFT)

/* Offsets in a page's record. */
#define RECORD_FREE_LIST 8
#define RECORD_CAPACITY 18 /* the blocks that have been put on a free list so far */
#define RECORD_RESERVED 20 /* the blocks that there is room for */
#define RECORD_LOCAL_LIST 24
#define RECORD_FOREIGN_LIST 32 /* the blocks that other threads have freed */
#define RECORD_BLOCK_SIZE 40
#define RECORD_PAGE_START 48
#define FOREIGN_LIST_FLAGS 3ULL
#define LARGEST_BLOCK (1ULL << 44)

/* Offsets in the record at the start of an arena. Its owner is a global variable, which lists the arenas. */
#define ARENA_OWNER 24
#define ARENA_SLICES 32 /* from 3.2 one word later, behind a smaller number */
#define LARGEST_OWNER 4096

/* From 3.4 the field has the distance from the record, in words, and something else in its upper half. */
static uint64_t read_page_start(const struct heap_walk *walk, uint64_t record)
{
    uint64_t field = heap_walk_word(walk, record + RECORD_PAGE_START);
    return heap_walk_is_anonymous(walk, field) ? field : record + (uint64_t)(uint32_t)field * HW_WORD;
}

static struct linked_page read_page(const struct heap_walk *walk, uint64_t record)
{
    return (struct linked_page){
        .start = read_page_start(walk, record),
        .block_size = heap_walk_word(walk, record + RECORD_BLOCK_SIZE),
        .block_count = heap_walk_field(walk, record + RECORD_CAPACITY, sizeof(uint16_t)),
        .free_lists = {heap_walk_word(walk, record + RECORD_FREE_LIST),
                       heap_walk_word(walk, record + RECORD_LOCAL_LIST),
                       heap_walk_word(walk, record + RECORD_FOREIGN_LIST) & ~FOREIGN_LIST_FLAGS},
    };
}

static struct page_run read_run(const struct heap_walk *walk, const struct page_map_shape *shape,
                                uint64_t record)
{
    struct linked_page page = read_page(walk, record);
    uint64_t reserved = heap_walk_field(walk, record + RECORD_RESERVED, sizeof(uint16_t));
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

static const struct page_map_shape shape = {
    .page_shift = SLICE_SHIFT, .middle_bits = 19, .leaf_bits = 13, .entry_words = 1, UINT64_MAX, read_run};

struct arena_search {
    const struct heap_walk *walk;
    address_range_vec arenas;
};

static bool is_in_arena(const struct arena_search *search, uint64_t address)
{
    vec_each(arena, &search->arenas)
        if (address >= arena->start && address < arena->end)
            return true;
    return false;
}

static bool note_if_arena(void *context, uint64_t place, uint64_t word)
{
    struct arena_search *search = context;
    const struct heap_walk *walk = search->walk;
    if (word % SLICE_SIZE || !heap_walk_is_anonymous(walk, word))
        return true;
    uint64_t slices =
        MAX(heap_walk_word(walk, word + ARENA_SLICES), heap_walk_word(walk, word + ARENA_SLICES + HW_WORD));
    bool is_listed_by_owner = place - heap_walk_word(walk, word + ARENA_OWNER) < LARGEST_OWNER;
    if (is_listed_by_owner && slices <= UINT32_MAX && !is_in_arena(search, word))
        vec_push(&search->arenas, (struct address_range){word, word + slices * SLICE_SIZE});
    return search->arenas.count < LARGEST_OWNER / HW_WORD;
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

    page_map_entry_vec entries = page_map_read(walk, &shape);
    struct linked_pages pages = {0};
    vec_each(entry, &entries) {
        struct linked_page page = read_page(walk, entry->record);
        /* The page may have been freed since the map was read. */
        if (read_run(walk, &shape, entry->record).first != entry->run.first)
            continue;
        if (is_in_arena(&search, page.start) ||
            heap_walk_add_span(walk, page.start, page.block_count * page.block_size))
            linked_pages_add(&pages, walk, &page);
    }
    linked_pages_finish(&pages, walk);
    if (search.arenas.count && !entries.count && allocator_copy_serves_process(walk->copy))
        walk->copy->problem = "its records are of a version that heapwarden does not know";
    vec_free(&entries);
    vec_free(&search.arenas);
}
