#include "allocators/common/page_maps.h"

#include "base/rounding.h"

/* A table is given up if none of its first so many entries leads to a record. */
#define ENTRIES_TRIED 4
/* The same for a middle table, which may have a header. */
#define MIDDLE_ENTRIES_TRIED 16
/* So many leaves in a row may have nothing but free memory. */
#define MOST_EMPTY_LEAVES 32

struct map_search {
    struct heap_walk *walk;
    const struct page_map_shape *shape;
    struct map tried_leaves, known_records;
    uint64_t place_of_last_leaf; /* where the pointer to it lies */
    page_map_entry_vec found;
};

/* Goes through the entries of a table that are not 0. */
struct table_cursor {
    uint64_t place, end;
    uint64_t entry_size;
};

static struct table_cursor open_table(const struct heap_walk *walk, uint64_t table, unsigned bits,
                                      unsigned words)
{
    if (table % HW_WORD || !heap_walk_is_anonymous(walk, table))
        return (struct table_cursor){0};
    uint64_t entry_size = (uint64_t)words * HW_WORD;
    return (struct table_cursor){
        .place = table - entry_size, .end = table + (entry_size << bits), .entry_size = entry_size};
}

/* Moves to the next such entry, and returns its first word; or 0 at the end. */
static uint64_t next_entry(struct heap_walk *walk, struct table_cursor *cursor)
{
    cursor->place += cursor->entry_size;
    while (cursor->place < cursor->end && heap_walk_step(walk)) {
        uint64_t end_of_page = MIN(round_down(cursor->place, HW_PAGE) + HW_PAGE, cursor->end);
        const uint64_t *words = heap_walk_is_anonymous(walk, cursor->place)
                                    ? page_reader_page(walk->reader, cursor->place)
                                    : NULL;
        if (!words)
            cursor->place += round_up(end_of_page - cursor->place, cursor->entry_size);
        for (; words && cursor->place < end_of_page; cursor->place += cursor->entry_size)
            if (words[cursor->place % HW_PAGE / HW_WORD])
                return words[cursor->place % HW_PAGE / HW_WORD];
    }
    return 0;
}

/* Reads the table that the pointer at `place` leads to. Returns whether it is a leaf that has not been read
 * before. */
static bool read_leaf(struct map_search *search, uint64_t place, uint64_t leaf)
{
    const struct page_map_shape *shape = search->shape;
    struct table_cursor cursor = open_table(search->walk, leaf, shape->leaf_bits, shape->entry_words);
    if (!cursor.end || map_get(&search->tried_leaves, leaf))
        return false;
    map_put(&search->tried_leaves, leaf)->value = true;
    /* A heap's lowest leaf starts with the first page of some memory, and that entry is up to date. A later
     * leaf may start in the middle of free memory, with any number of entries that lead nowhere. */
    bool follows_leaf = (place - search->place_of_last_leaf) / HW_WORD <= MOST_EMPTY_LEAVES + 1;
    bool is_leaf = false;
    for (uint64_t tried = 0; is_leaf || follows_leaf || tried < ENTRIES_TRIED; tried++) {
        uint64_t entry = next_entry(search->walk, &cursor);
        if (!entry)
            break;
        uint64_t record = entry & shape->pointer_mask;
        if (record % HW_WORD || !heap_walk_is_anonymous(search->walk, record))
            continue;
        struct page_run run = shape->read_run(search->walk, shape, record);
        uint64_t index = (cursor.place - leaf) / cursor.entry_size;
        uint64_t pages_into_run = (index - run.first) % (1ULL << shape->leaf_bits);
        is_leaf |= pages_into_run < run.count;
        if (run.count && pages_into_run == 0 && !map_get(&search->known_records, record)) {
            map_put(&search->known_records, record)->value = true;
            vec_push(&search->found, (struct page_map_entry){.record = record, .run = run});
        }
    }
    if (is_leaf)
        search->place_of_last_leaf = place;
    return is_leaf;
}

static void read_middle_table(struct map_search *search, uint64_t table)
{
    struct table_cursor cursor = open_table(search->walk, table, search->shape->middle_bits, 1);
    bool has_leaves = false;
    for (uint64_t tried = 0; has_leaves || tried < MIDDLE_ENTRIES_TRIED; tried++) {
        uint64_t leaf = next_entry(search->walk, &cursor);
        if (!leaf)
            break;
        has_leaves |= read_leaf(search, cursor.place, leaf);
    }
}

static bool try_global(void *context, uint64_t place, uint64_t word)
{
    struct map_search *search = context;
    if (search->shape->middle_bits)
        read_middle_table(search, word);
    else
        read_leaf(search, place, word);
    return true;
}

page_map_entry_vec page_map_read(struct heap_walk *walk, const struct page_map_shape *shape)
{
    struct map_search search = {.walk = walk, .shape = shape};
    heap_walk_search_globals(walk, try_global, &search);
    map_free(&search.tried_leaves);
    map_free(&search.known_records);
    return search.found;
}
