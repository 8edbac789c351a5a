#include "allocators/tcmalloc/spans.h"

#include <stdio.h>

#include "allocators/common/linked_pages.h"
#include "allocators/common/page_maps.h"
#include "examine/memory/allocator_usage.h"

/* Offsets in a record, which gperftools calls a Span. */
#define RECORD_FIRST_PAGE 0
#define RECORD_PAGE_COUNT 8
#define RECORD_FREE_LIST 32
#define RECORD_SIZE_CLASS 42
#define RECORD_FLAGS 43
#define FLAGS_LOCATION 3 /* these bits are 0 if the run is in use */
#define MAX_PAGE_NUMBER (1ULL << 44)

static struct page_run read_run(const struct heap_walk *walk, const struct page_map_shape *shape,
                                uint64_t record)
{
    struct page_run run = {heap_walk_word(walk, record + RECORD_FIRST_PAGE),
                           heap_walk_word(walk, record + RECORD_PAGE_COUNT)};
    bool is_possible = run.first < MAX_PAGE_NUMBER && run.count < MAX_PAGE_NUMBER &&
                       area_list_find(walk->areas, run.first << shape->page_shift) &&
                       area_list_find(walk->areas, ((run.first + run.count) << shape->page_shift) - 1);
    return is_possible ? run : (struct page_run){0};
}

/* The page size is chosen when it is built. */
static const struct page_map_shape shapes[] = {
    {.page_shift = 13, .leaf_bits = 18, .entry_words = 1, .pointer_mask = UINT64_MAX, .read_run = read_run},
    {.page_shift = 15, .leaf_bits = 17, .entry_words = 1, .pointer_mask = UINT64_MAX, .read_run = read_run},
    {.page_shift = 16, .leaf_bits = 16, .entry_words = 1, .pointer_mask = UINT64_MAX, .read_run = read_run},
};

/* The size of each class is in a table of 32-bit numbers, which starts with 0, 8 and 16, and goes on rising.
 */
struct size_table {
    const struct heap_walk *walk;
    uint64_t address;
};

#define SIZES_CHECKED 32

static uint64_t size_of_class(const struct size_table *table, uint64_t size_class)
{
    return heap_walk_field(table->walk, table->address + size_class * sizeof(uint32_t), sizeof(uint32_t));
}

static bool is_size_table(const struct size_table *table)
{
    if (size_of_class(table, 0) != 0 || size_of_class(table, 1) != 8 || size_of_class(table, 2) != 16)
        return false;
    for (uint64_t size_class = 3; size_class < SIZES_CHECKED; size_class++)
        if (size_of_class(table, size_class) <= size_of_class(table, size_class - 1))
            return false;
    return true;
}

static bool try_size_table(void *context, uint64_t place, uint64_t word)
{
    struct size_table *table = context;
    /* The 8 is in one half of a word or the other. */
    struct size_table candidate = {table->walk, (uint32_t)word == 8 ? place - sizeof(uint32_t) : place};
    if (is_size_table(&candidate))
        *table = candidate;
    return !table->address;
}

static void add_runs(struct heap_walk *walk, const page_map_entry_vec *entries, unsigned page_shift,
                     const struct size_table *sizes)
{
    struct linked_pages pages = {0};
    vec_each(entry, entries) {
        uint64_t start = entry->run.first << page_shift, size = entry->run.count << page_shift;
        bool is_free = heap_walk_field(walk, entry->record + RECORD_FLAGS, 1) & FLAGS_LOCATION;
        if (!heap_walk_add_span(walk, start, size) || is_free)
            continue;
        uint64_t block_size =
            size_of_class(sizes, heap_walk_field(walk, entry->record + RECORD_SIZE_CLASS, 1));
        if (!block_size) {
            heap_walk_add_block(walk, start, size);
            continue;
        }
        struct linked_page page = {.start = start,
                                   .block_size = block_size,
                                   .block_count = size / block_size,
                                   .free_lists = {heap_walk_word(walk, entry->record + RECORD_FREE_LIST)}};
        linked_pages_add(&pages, walk, &page);
    }
    linked_pages_finish(&pages, walk);
}

void tcmalloc_walk_heap(struct heap_walk *walk)
{
    struct size_table sizes = {.walk = walk};
    heap_walk_search_globals(walk, try_size_table, &sizes);
    bool is_found = false;
    for (size_t i = 0; sizes.address && !is_found && i < COUNT_OF(shapes); i++) {
        page_map_entry_vec entries = page_map_read(walk, &shapes[i]);
        is_found = entries.count > 0;
        add_runs(walk, &entries, shapes[i].page_shift, &sizes);
        vec_free(&entries);
    }
}

/* What a call of MallocExtension_GetNumericProperty reads and writes. It lies in the replica's scratch. */
struct property_buffers {
    char name[64];
    uint64_t value;
};

static bool read_property(const struct allocator_inquiry *inquiry, const char *name, uint64_t *value)
{
    struct replica *replica = inquiry->replica;
    struct property_buffers *buffers = replica_scratch(replica);
    snprintf(buffers->name, sizeof(buffers->name), "%s", name);
    uint64_t arguments[REPLICA_ARGUMENTS] = {replica_address_of(replica, buffers->name),
                                             replica_address_of(replica, &buffers->value)};
    uint64_t is_known;
    if (!replica_call(replica, inquiry->function, arguments, &is_known) || !(int)is_known)
        return false;
    *value = buffers->value;
    return true;
}

bool tcmalloc_ask_usage(struct allocator_inquiry *inquiry, struct stated_usage *usage)
{
    return read_property(inquiry, "generic.current_allocated_bytes", &usage->in_use) &&
           read_property(inquiry, "tcmalloc.pageheap_free_bytes", &usage->kept) &&
           read_property(inquiry, "tcmalloc.pageheap_unmapped_bytes", &usage->returned);
}
