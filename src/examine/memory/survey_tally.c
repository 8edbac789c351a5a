#include "examine/memory/survey_tally.h"

/* Up to this size, asking about each page of a range costs less than finding out where its pages are. */
#define SMALL_RANGE (256 << 20)

static void add_residency(struct residency *sum, struct residency more)
{
    sum->resident += more.resident;
    sum->unshared += more.unshared;
}

static struct residency count_in_area(struct survey_tally *tally, const struct memory_area *area,
                                      struct address_range range)
{
    struct residency sum = {0};
    struct present_pages present = present_pages_find(tally->memory, area);
    vec_each(pages, &present.ranges)
        add_residency(&sum, page_reader_count(tally->reader, MAX(range.start, pages->start),
                                              MIN(range.end, pages->end)));
    vec_free(&present.ranges);
    return sum;
}

struct residency tally_count(struct survey_tally *tally, struct address_range range)
{
    if (range.end - range.start <= SMALL_RANGE)
        return page_reader_count(tally->reader, range.start, range.end);
    struct residency sum = {0};
    const struct area_list *list = &tally->measured_areas;
    size_t i = vec_count_up_to(&list->areas, end, range.start);
    for (; i < list->areas.count && list->areas.items[i].start < range.end; i++)
        add_residency(&sum, count_in_area(tally, &list->areas.items[i], range));
    return sum;
}

/* Takes the resident bytes in the range out of an area's counts, and returns them. */
static struct residency take_from_area(struct survey_tally *tally, struct memory_area *area,
                                       struct address_range range)
{
    struct residency taken =
        tally_count(tally, (struct address_range){MAX(range.start, area->start), MIN(range.end, area->end)});
    /* The kernel's page of zeros looks resident, but is not in the area's counts. */
    uint64_t available = MIN(area->anonymous, area->resident);
    taken.resident = MIN(taken.resident, available);
    taken.unshared = MIN(taken.unshared, area->unshared);
    area->anonymous -= taken.resident;
    area->resident -= taken.resident;
    area->unshared -= taken.unshared;
    return taken;
}

struct residency tally_claim(struct survey_tally *tally, enum memory_part part, struct address_range range)
{
    assert(part < MEMORY_PARTS);
    struct residency claimed = {0};
    size_t areas_below = vec_count_up_to(&tally->areas.areas, end, range.start);
    for (size_t i = areas_below; i < tally->areas.areas.count; i++) {
        struct memory_area *area = &tally->areas.areas.items[i];
        if (area->start >= range.end)
            break;
        if (area->anonymous)
            add_residency(&claimed, take_from_area(tally, area, range));
    }
    add_residency(&tally->parts[part], claimed);
    return claimed;
}

struct residency tally_claim_rest(struct survey_tally *tally, struct memory_area *area, enum memory_part part)
{
    struct residency claimed = {.resident = area->resident, .unshared = MIN(area->unshared, area->resident)};
    add_residency(&tally->parts[part], claimed);
    area->resident = area->anonymous = area->unshared = 0;
    return claimed;
}

void tally_add_figure(struct survey_tally *tally, enum figure_kind kind, uint64_t bytes, uint64_t count,
                      uint32_t index)
{
    struct event event = {.type = EVENT_FIGURE,
                          .figure = {.bytes = bytes, .count = count, .index = index, .kind = kind}};
    vec_push(&tally->figures, event);
}

void tally_add_named_figure(struct survey_tally *tally, enum figure_kind kind, uint64_t bytes, uint64_t count,
                            uint32_t name)
{
    struct event event = {.type = EVENT_FIGURE,
                          .figure = {.bytes = bytes, .count = count, .name = name, .kind = kind}};
    vec_push(&tally->figures, event);
}

bool tally_is_late(const struct survey_tally *tally)
{
    return tally->options->deadline && clock_now() > tally->options->deadline;
}

void ranked_sums_add(struct ranked_sums *sums, uint64_t key, struct amount amount)
{
    struct map_entry *entry = map_put(&sums->index_of_key, key);
    if (!entry->value) {
        vec_push(&sums->sums, (struct ranked_sum){.key = key});
        entry->value = sums->sums.count;
    }
    struct amount *sum = &sums->sums.items[entry->value - 1].amount;
    sum->blocks += amount.blocks;
    sum->bytes += amount.bytes;
}

static int largest_first(const void *left, const void *right)
{
    const struct ranked_sum *a = left, *b = right;
    if (a->amount.bytes != b->amount.bytes)
        return COMPARE(b->amount.bytes, a->amount.bytes);
    return COMPARE(a->key, b->key);
}

void ranked_sums_keep_top(struct ranked_sums *sums, size_t limit)
{
    vec_sort(&sums->sums, largest_first);
    sums->sums.count = MIN(sums->sums.count, limit);
    map_free(&sums->index_of_key);
}

void ranked_sums_free(struct ranked_sums *sums)
{
    map_free(&sums->index_of_key);
    vec_free(&sums->sums);
}
