#include "examine/memory/heap_walk.h"

#include "base/clock.h"
#include "base/rounding.h"
#include "base/text.h"

/* A block takes a word at least, and a walk may pass it twice. Blocks that nobody has touched take no memory,
 * which the fixed part allows for. */
#define BYTES_PER_STEP 4
#define FIXED_STEPS (1 << 24)
#define STEPS_BETWEEN_DEADLINE_CHECKS 4096
#define MAX_GLOBALS_SEARCHED (1ULL << 30)

static void add_copies_of(allocator_copy_vec *copies, const struct image *image, bool of_libc)
{
    vec_each(module, &image->parts) {
        if (module->is_later_part)
            continue;
        for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++) {
            bool is_in_file = module->file->binary->allocator_set & 1U << allocator_kind_number(*kind);
            if (is_in_file && !(*kind)->traits.is_device && (*kind)->identity.is_libc == of_libc)
                vec_push(copies,
                         (struct allocator_copy){.kind = *kind, .file = module->file, .bias = module->bias});
        }
    }
}

allocator_copy_vec allocator_copies_find(const struct image *image)
{
    allocator_copy_vec copies = {0};
    add_copies_of(&copies, image, /*of_libc=*/false);
    add_copies_of(&copies, image, /*of_libc=*/true);
    return copies;
}

bool allocator_copy_serves_process(const struct allocator_copy *copy)
{
    uint32_t flags = copy->file->binary->flags;
    if (flags & MODULE_ALLOCATOR)
        return true;
    return flags & (MODULE_PROGRAM | MODULE_LIBC) && copy->kind->identity.defines_malloc;
}

bool heap_walk_copy(struct heap_walk *walk, struct allocator_copy *copy)
{
    if (!copy->kind->blocks.walk_heap) {
        copy->problem = "heapwarden cannot read its records";
        return false;
    }
    walk->first_span = walk->spans.count;
    walk->copy = copy;
    walk->steps_left = FIXED_STEPS;
    vec_each(area, &walk->areas->areas)
        walk->steps_left += (area->resident + area->swapped) / BYTES_PER_STEP;
    copy->problem = NULL;
    copy->kind->blocks.walk_heap(walk);
    if (!walk->steps_left)
        copy->problem = "its records are damaged, or took too long to read";
    bool has_spans = walk->spans.count > walk->first_span;
    /* An allocator that a library has built in is often idle, and so is a C library's beside another malloc.
     */
    bool is_replaced = copy->kind->identity.is_libc && walk->first_span > 0;
    if (!has_spans && copy->kind->traits.heap_areas && allocator_copy_serves_process(copy) && !is_replaced)
        copy->problem = "it has no records of a version that heapwarden knows";
    walk->copy = NULL;
    return has_spans;
}

bool heap_walk_step(struct heap_walk *walk)
{
    if (!walk->steps_left)
        return false;
    walk->steps_left--;
    if (walk->deadline && walk->steps_left % STEPS_BETWEEN_DEADLINE_CHECKS == 0 &&
        clock_now() > walk->deadline)
        walk->steps_left = 0;
    return true;
}

bool heap_walk_add_span(struct heap_walk *walk, uint64_t start, uint64_t size)
{
    uint64_t end = start + size;
    if (end <= start || !area_list_find(walk->areas, start) || !area_list_find(walk->areas, end - 1))
        return false;
    bool extends_last =
        walk->spans.count > walk->first_span && walk->spans.items[walk->spans.count - 1].end == start;
    if (extends_last)
        walk->spans.items[walk->spans.count - 1].end = end;
    else
        vec_push(&walk->spans, (struct address_range){start, end});
    return true;
}

uint64_t heap_walk_field(const struct heap_walk *walk, uint64_t address, size_t size)
{
    uint64_t field = heap_walk_word(walk, address) >> (address % HW_WORD * 8);
    return size < HW_WORD ? field & ((1ULL << size * 8) - 1) : field;
}

bool area_is_anonymous(const struct memory_area *area)
{
    /* The kernel gives a private mapping of huge pages a file that nobody else can open. */
    bool has_file = area->inode && strcmp(area->path, "/anon_hugepage") != 0;
    return !has_file && !area->is_shared && !area->is_device;
}

bool heap_walk_is_anonymous(const struct heap_walk *walk, uint64_t address)
{
    const struct memory_area *area = area_list_find(walk->areas, address);
    return area && area->is_writable && area_is_anonymous(area);
}

/* Returns whether the search must go on. */
static bool search_segment(struct heap_walk *walk, uint64_t start, uint64_t end, data_word_visitor *visit,
                           void *context)
{
    for (uint64_t page = round_down(start, HW_PAGE); page < end; page += HW_PAGE) {
        const uint64_t *cached = page_reader_page(walk->reader, page);
        if (!cached)
            continue;
        /* The visitor reads other pages, which may take this one's place in the cache. */
        uint64_t words[PAGE_WORDS];
        memcpy(words, cached, sizeof(words));
        for (size_t i = 0; i < PAGE_WORDS; i++)
            if (words[i] && (!heap_walk_step(walk) || !visit(context, page + i * HW_WORD, words[i])))
                return false;
    }
    return true;
}

void heap_walk_search_globals(struct heap_walk *walk, data_word_visitor *visit, void *context)
{
    vec_each(segment, &walk->copy->file->binary->file->segments) {
        uint64_t start = walk->copy->bias + segment->address;
        uint64_t end = start + MIN(segment->memory_size, MAX_GLOBALS_SEARCHED);
        if (segment->is_writable && !search_segment(walk, start, end, visit, context))
            return;
    }
}

/* It goes upwards through all of the process's addresses. */
struct page_search {
    struct heap_walk *walk;
    address_range_vec known_spans; /* sorted */
    uint64_t alignment;
    uint64_t at;
    anonymous_page_visitor *visit;
    void *context;
};

/* Returns how many bytes from `search->at` on have been dealt with. */
static uint64_t search_page(struct page_search *search)
{
    size_t at_or_below = vec_count_up_to(&search->known_spans, start, search->at);
    assert(at_or_below <= search->known_spans.count);
    uint64_t end_of_span = at_or_below ? search->known_spans.items[at_or_below - 1].end : 0;
    if (search->at < end_of_span)
        return end_of_span - search->at;
    return page_reader_state(search->walk->reader, search->at) ? search->visit(search->context, search->at)
                                                               : 0;
}

static void search_range(struct page_search *search, struct address_range range)
{
    search->at = round_up(MAX(search->at, range.start), search->alignment);
    while (search->at >= range.start && search->at < range.end && heap_walk_step(search->walk)) {
        uint64_t passed = search_page(search);
        search->at = round_up(search->at + MAX(passed, 1), search->alignment);
    }
}

void heap_walk_search_pages(struct heap_walk *walk, uint64_t alignment, anonymous_page_visitor *visit,
                            void *context)
{
    struct page_search search = {.walk = walk, .alignment = alignment, .visit = visit, .context = context};
    vec_append(&search.known_spans, &walk->spans);
    vec_sort(&search.known_spans, compare_u64);
    vec_each(area, &walk->areas->areas) {
        if (!area->is_writable || !area_is_anonymous(area) || text_starts_with(area->path, "[stack"))
            continue;
        struct present_pages present = present_pages_find(walk->memory, area);
        vec_each(range, &present.ranges)
            search_range(&search, *range);
        vec_free(&present.ranges);
    }
    vec_free(&search.known_spans);
}
