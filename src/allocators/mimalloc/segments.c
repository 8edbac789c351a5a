#include "allocators/mimalloc/segments.h"

#include "allocators/common/linked_pages.h"

#define SLICE_SIZE (64ULL << 10)
#define SEGMENT_ALIGNMENT (32ULL << 20)
#define MAX_SLICE_RECORDS 1024

/* A header's last words are the same in all versions, but what precedes them is not:
 *
 *     ... pages in use | cookie | [two links] | slices | header's slices | kind | records | thread | records
 * ...
 *
 * The cookie is the segment's address combined with a secret of the copy that has made it. */
#define LEAST_COUNTS_OFFSET 128
#define LARGEST_COUNTS_OFFSET 512
#define COUNTS_TO_HEADER_SLICES 8
#define COUNTS_TO_RECORD_COUNT 24
#define COUNTS_TO_RECORDS 40
#define SEGMENT_SIZE_FIELD 32 /* from 2.1.2 */

/* Offsets in a slice's record. */
#define RECORD_SLICE_COUNT 0
#define RECORD_CAPACITY 10 /* the blocks that have been put on a free list so far */
#define RECORD_FREE_LIST 16
/* Its length depends on the version, on debugging options, and on what CPython has added. */
#define LEAST_RECORD_SIZE 72
#define LARGEST_RECORD_SIZE 128
/* The list of blocks that other threads have freed has flags in these bits. */
#define FOREIGN_LIST_FLAGS 3ULL

struct record_layout {
    uint8_t block_size, block_size_bytes;
    uint8_t local_list, foreign_list;
    uint8_t page_start; /* 0 if that must be worked out */
};

static const struct record_layout record_layouts[] = {
    {.block_size = 28, .block_size_bytes = 4, .local_list = 32, .foreign_list = 40}, /* up to 2.1.2 */
    {.block_size = 40,
     .block_size_bytes = 8,
     .local_list = 24,
     .foreign_list = 56,
     .page_start = 48}, /* later */
};

struct segment {
    uint64_t start, size;
    uint64_t records, record_count, record_size;
    const struct record_layout *layout;
    bool is_in_use;
};

struct segment_search {
    struct heap_walk *walk;
    struct map globals; /* the words among which the secret is; filled when the first segment turns up */
    VEC(struct segment) segments;
};

static bool note_global(void *context, uint64_t place, uint64_t word)
{
    (void)place;
    map_put(context, word)->value = true;
    return true;
}

/* Returns the place of the cookie, or 0 if the segment is another copy's. */
static uint64_t find_cookie(struct segment_search *search, uint64_t start, uint64_t counts)
{
    if (!search->globals.count)
        heap_walk_search_globals(search->walk, note_global, &search->globals);
    const uint64_t places[] = {counts - HW_WORD, counts - 3ULL * HW_WORD};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        uint64_t cookie = heap_walk_word(search->walk, places[i]);
        if (cookie && map_get(&search->globals, cookie ^ start))
            return places[i];
    }
    return 0;
}

static uint64_t slices_at(const struct heap_walk *walk, const struct segment *segment, uint64_t index)
{
    return heap_walk_field(walk, segment->records + index * segment->record_size + RECORD_SLICE_COUNT,
                           sizeof(uint32_t));
}

/* With the right size of a record, the pages follow each other up to the segment's end. */
static bool do_pages_fill_segment(const struct heap_walk *walk, const struct segment *segment)
{
    uint64_t index = 0;
    while (index < segment->record_count && slices_at(walk, segment, index))
        index += slices_at(walk, segment, index);
    return index * SLICE_SIZE == segment->size;
}

/* Leaves the size 0 if none fits. */
static void find_record_size(const struct heap_walk *walk, struct segment *segment)
{
    for (segment->record_size = LEAST_RECORD_SIZE; segment->record_size <= LARGEST_RECORD_SIZE;
         segment->record_size += HW_WORD)
        if (do_pages_fill_segment(walk, segment))
            return;
    segment->record_size = 0;
}

/* Returns whether the header has its counts at that place, and then fills in the segment. */
static bool read_header(struct segment_search *search, uint64_t counts, struct segment *segment)
{
    const struct heap_walk *walk = search->walk;
    uint64_t slices = heap_walk_word(walk, counts);
    uint64_t header_slices = heap_walk_word(walk, counts + COUNTS_TO_HEADER_SLICES);
    segment->record_count = heap_walk_word(walk, counts + COUNTS_TO_RECORD_COUNT);
    segment->records = counts + COUNTS_TO_RECORDS;
    segment->size = slices * SLICE_SIZE;
    bool are_counts_in_order =
        header_slices && header_slices < segment->record_count && segment->record_count <= slices;
    if (!are_counts_in_order || slices > UINT32_MAX || segment->record_count > MAX_SLICE_RECORDS)
        return false;
    uint64_t cookie = find_cookie(search, segment->start, counts);
    if (!cookie)
        return false;
    segment->is_in_use = heap_walk_word(walk, cookie - HW_WORD) != 0;
    /* The header is itself a page, with one block. */
    for (size_t i = 0; i < COUNT_OF(record_layouts); i++) {
        const struct record_layout *layout = &record_layouts[i];
        if (heap_walk_field(walk, segment->records + layout->block_size, layout->block_size_bytes) ==
            header_slices * SLICE_SIZE)
            segment->layout = layout;
    }
    return true;
}

static uint64_t note_if_segment(void *context, uint64_t address)
{
    struct segment_search *search = context;
    for (uint64_t offset = LEAST_COUNTS_OFFSET; offset < LARGEST_COUNTS_OFFSET; offset += HW_WORD) {
        struct segment segment = {.start = address};
        if (!read_header(search, address + offset, &segment))
            continue;
        find_record_size(search->walk, &segment);
        vec_push(&search->segments, segment);
        /* A part of a large segment that was freed may be in use again, as another. */
        return segment.is_in_use ? segment.size : 0;
    }
    return 0;
}

/* Versions up to 2.1.2 leave a gap before small blocks, to spread them over the processor's cache. */
static uint64_t gap_before_blocks(const struct heap_walk *walk, const struct segment *segment,
                                  uint64_t block_size)
{
    bool is_version_2_0 = heap_walk_word(walk, segment->start + SEGMENT_SIZE_FIELD) != segment->size;
    if (is_version_2_0)
        return block_size <= 1024 ? 384 : 0;
    if (block_size <= 64)
        return 3 * block_size;
    return block_size <= 512 ? block_size : 0;
}

static void add_page(struct heap_walk *walk, struct linked_pages *pages, const struct segment *segment,
                     uint64_t index)
{
    const struct record_layout *layout = segment->layout;
    uint64_t record = segment->records + index * segment->record_size;
    uint64_t start = segment->start + index * SLICE_SIZE;
    uint64_t size = MIN(slices_at(walk, segment, index) * SLICE_SIZE, segment->start + segment->size - start);
    struct linked_page page = {
        .block_size = heap_walk_field(walk, record + layout->block_size, layout->block_size_bytes),
        .block_count = heap_walk_field(walk, record + RECORD_CAPACITY, sizeof(uint16_t)),
        .free_lists = {heap_walk_word(walk, record + RECORD_FREE_LIST),
                       heap_walk_word(walk, record + layout->local_list),
                       heap_walk_word(walk, record + layout->foreign_list) & ~FOREIGN_LIST_FLAGS},
    };
    if (!page.block_size)
        return;
    page.start = layout->page_start ? heap_walk_word(walk, record + layout->page_start)
                                    : start + gap_before_blocks(walk, segment, page.block_size);
    if (page.start - start >= size)
        return;
    uint64_t room = start + size - page.start;
    /* The field may be too narrow for the size of a block that has a page to itself. */
    if (page.block_size > INT32_MAX)
        page.block_size = room;
    page.block_count = MIN(page.block_count, room / page.block_size);
    linked_pages_add(pages, walk, &page);
}

/* The first page is the header. */
static void add_pages(struct heap_walk *walk, struct linked_pages *pages, const struct segment *segment)
{
    uint64_t index = slices_at(walk, segment, 0);
    while (index < segment->record_count && slices_at(walk, segment, index)) {
        add_page(walk, pages, segment, index);
        index += MAX(slices_at(walk, segment, index), 1);
    }
}

void mimalloc_walk_segments(struct heap_walk *walk)
{
    struct segment_search search = {.walk = walk};
    struct linked_pages pages = {0};
    uint64_t known_record_size = 0;
    heap_walk_search_pages(walk, SEGMENT_ALIGNMENT, note_if_segment, &search);
    vec_each(segment, &search.segments)
        if (segment->record_size && segment->is_in_use)
            known_record_size = segment->record_size;
    for (size_t i = 0; i < search.segments.count; i++) {
        struct segment *segment = &search.segments.items[i];
        uint64_t room = i + 1 < search.segments.count ? segment[1].start - segment->start : segment->size;
        if (!heap_walk_add_span(walk, segment->start, MIN(segment->size, room)) || !segment->is_in_use)
            continue;
        /* Its pages may have been changing while the size was sought. */
        if (!segment->record_size)
            segment->record_size = known_record_size;
        if (segment->record_size && segment->layout)
            add_pages(walk, &pages, segment);
        else
            walk->copy->problem = "its records are of a version that heapwarden does not know";
    }
    linked_pages_finish(&pages, walk);
    map_free(&search.globals);
    vec_free(&search.segments);
}
