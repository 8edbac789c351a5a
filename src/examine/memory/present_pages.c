#include "examine/memory/present_pages.h"

#include "target/pagemap.h"

/* An area is taken whole if it is no larger than the first, plus so many times what is present in it. */
#define SMALL_AREA (64ULL << 20)
#define DENSE_RATIO 64
/* The same two for how much of an area a search covers. */
#define SEARCH_ALLOWANCE (64ULL << 30)
#define SEARCH_RATIO 16384
#define PAGES_PER_STEP 2048
#define STEP_SIZE ((uint64_t)PAGES_PER_STEP * HW_PAGE)

/* Adds the range if it has present pages, and returns their bytes. */
static uint64_t search_range(struct target *memory, struct address_range range, address_range_vec *found)
{
    uint8_t states[PAGES_PER_STEP];
    size_t count = (range.end - range.start) / HW_PAGE;
    uint64_t present = 0;
    target_page_states(memory, range.start, count, states);
    /* Without privileges the kernel's page of zeros looks like a shared page, but smaps does not count it. So
     * a shared page is kept, and does not bring the end of the search nearer. */
    bool has_any = false;
    for (size_t i = 0; i < count; i++) {
        has_any |= states[i] != 0;
        if (states[i] & (PAGE_UNSHARED | PAGE_SWAPPED))
            present += HW_PAGE;
    }
    if (has_any)
        vec_push(found, range);
    return present;
}

struct present_pages present_pages_search(struct target *memory, const struct memory_area *area)
{
    struct present_pages pages = {0};
    uint64_t wanted = area->resident + area->swapped, found = 0;
    uint64_t most_steps = (SEARCH_ALLOWANCE + SEARCH_RATIO * wanted) / STEP_SIZE;
    struct address_range left = {area->start, area->end};
    /* Pages that have come since smaps was read could end the search too soon, so it goes on if it can. */
    bool can_search_all = (left.end - left.start) / STEP_SIZE < most_steps;
    for (uint64_t step = 0; step < most_steps && left.start < left.end; step++) {
        if (found >= wanted && !can_search_all)
            break;
        uint64_t size = MIN(STEP_SIZE, left.end - left.start);
        if (step % 2 == 0) {
            found +=
                search_range(memory, (struct address_range){left.start, left.start + size}, &pages.ranges);
            left.start += size;
        } else {
            found += search_range(memory, (struct address_range){left.end - size, left.end}, &pages.ranges);
            left.end -= size;
        }
    }
    vec_sort(&pages.ranges, compare_u64);
    pages.is_complete = found >= wanted || left.start == left.end;
    return pages;
}

static void add_range(void *context, uint64_t start, uint64_t end)
{
    address_range_vec *ranges = context;
    vec_push(ranges, (struct address_range){start, end});
}

struct present_pages present_pages_find(struct target *memory, const struct memory_area *area)
{
    struct present_pages pages = {.is_complete = true};
    uint64_t present = area->resident + area->swapped;
    if (!present)
        return pages;
    if (area->end - area->start <= SMALL_AREA + DENSE_RATIO * present) {
        add_range(&pages.ranges, area->start, area->end);
        return pages;
    }
    if (memory->page_map && pagemap_scan(memory->page_map, area->start, area->end, add_range, &pages.ranges))
        return pages;
    vec_free(&pages.ranges);
    return present_pages_search(memory, area);
}
