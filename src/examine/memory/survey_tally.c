#include "examine/memory/survey_tally.h"

/* The shared page of zeros looks resident and is not counted by the kernel, so an area gives no more than it
 * has. */
struct residency tally_claim(struct survey_tally *tally, enum memory_part part, struct address_range range)
{
    struct residency claimed = {0};
    for (size_t i = vec_count_up_to(&tally->areas.areas, end, range.start);
         i < tally->areas.areas.count && tally->areas.areas.items[i].start < range.end; i++) {
        struct memory_area *area = &tally->areas.areas.items[i];
        if (!area->anonymous)
            continue;
        struct residency found =
            page_reader_count(tally->reader, MAX(range.start, area->start), MIN(range.end, area->end));
        found = (struct residency){MIN(found.resident, MIN(area->anonymous, area->resident)),
                                   MIN(found.unshared, area->unshared)};
        area->anonymous -= found.resident;
        area->resident -= found.resident;
        area->unshared -= found.unshared;
        claimed.resident += found.resident;
        claimed.unshared += found.unshared;
    }
    tally->parts[part].resident += claimed.resident;
    tally->parts[part].unshared += claimed.unshared;
    return claimed;
}

void tally_add_figure(struct survey_tally *tally, enum figure_kind kind, uint64_t bytes, uint64_t count,
                      uint32_t index)
{
    vec_push(&tally->figures,
             (struct event){.type = EVENT_FIGURE, .figure = {bytes, count, index, .kind = kind}});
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
    sums->sums.items[entry->value - 1].amount.blocks += amount.blocks;
    sums->sums.items[entry->value - 1].amount.bytes += amount.bytes;
}

static int largest_first(const void *left, const void *right)
{
    const struct ranked_sum *a = left, *b = right;
    return a->amount.bytes != b->amount.bytes ? COMPARE(b->amount.bytes, a->amount.bytes)
                                              : COMPARE(a->key, b->key);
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
