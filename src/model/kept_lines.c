#include "model/kept_lines.h"

#include "model/grouping.h"

/* Fewer bytes prove nothing. */
#define LEAST_SURVIVORS (128 << 10)
/* If the survivors are far fewer than the growth, they are not its cause. If they are many more, they have
 * replaced older blocks. */
#define MOST_GROWTH_PER_SURVIVOR 8
#define MOST_SURVIVORS_PER_GROWTH 4
/* Survivors answer for so many times their own bytes, since they keep free blocks around them resident. Any
 * further growth may be another line's. */
#define BYTES_PER_SURVIVING_BYTE 1.5
/* A program may change its ways, so a window stands for at most so many times the growth up to its end. */
#define LONGEST_EXTRAPOLATION 32

void kept_lines_free(struct kept_lines *kept)
{
    map_free(&kept->explained);
    map_free(&kept->line_of_stack);
    vec_free(&kept->settled);
    vec_free(&kept->survivors);
    vec_free(&kept->at_window_start);
}

static uint64_t sum_of(const growth_vec *growth)
{
    uint64_t sum = 0;
    vec_each(item, growth)
        sum += item->bytes;
    return sum;
}

static uint64_t scale(uint64_t bytes, uint64_t numerator, uint64_t denominator)
{
    return denominator ? (uint64_t)((double)bytes * (double)numerator / (double)denominator) : 0;
}

/* Pages that were copied after a fork are the writer's doing. */
static uint64_t heap_bytes_of(const struct catalog *catalog, const struct growth *growth)
{
    bool is_heap = stack_frame(catalog, growth->stack)->roles & FRAME_FIRST_WRITE;
    return is_heap ? growth->bytes - growth->copied : 0;
}

uint64_t heap_growth_in(const struct catalog *catalog, const growth_vec *totals)
{
    uint64_t sum = 0;
    vec_each(growth, totals)
        sum += heap_bytes_of(catalog, growth);
    return sum;
}

static uint64_t line_of(struct kept_lines *kept, struct catalog *catalog, uint32_t stack)
{
    struct map_entry *cached = map_put(&kept->line_of_stack, stack);
    if (!cached->value)
        cached->value = stack_group_key(catalog, GROUP_BY_LINE, stack);
    return cached->value;
}

static uint64_t explained_bytes_of(struct kept_lines *kept, struct catalog *catalog,
                                   const struct growth *growth)
{
    uint64_t bytes = kept->explained.count ? heap_bytes_of(catalog, growth) : 0;
    return bytes && map_get(&kept->explained, line_of(kept, catalog, growth->stack)) ? bytes : 0;
}

static uint64_t explained_bytes_in(struct kept_lines *kept, struct catalog *catalog, const growth_vec *totals)
{
    uint64_t sum = 0;
    vec_each(growth, totals)
        sum += explained_bytes_of(kept, catalog, growth);
    return sum;
}

/* Adds a share of `bytes` for each of the `weights` to the sums. */
static void add_shares(growth_vec *sums, const growth_vec *weights, uint64_t bytes)
{
    uint64_t whole = sum_of(weights);
    vec_each(weight, weights) {
        size_t at = 0;
        while (at < sums->count && sums->items[at].stack != weight->stack)
            at++;
        if (at == sums->count)
            vec_push(sums, (struct growth){.stack = weight->stack});
        sums->items[at].bytes += scale(bytes, weight->bytes, whole);
    }
}

/* Divides as many of the explained bytes as the windows can answer for. */
static growth_vec divide(const struct kept_lines *kept, uint64_t explained)
{
    growth_vec shares = {0};
    uint64_t earlier = MIN(explained, kept->explained_at_start);
    add_shares(&shares, &kept->settled, scale(sum_of(&kept->settled), earlier, kept->explained_at_start));
    uint64_t since = MIN(explained - earlier, kept->most_bytes);
    since -= MIN(since, kept->for_temporaries);
    add_shares(&shares, &kept->survivors, (uint64_t)((double)since * kept->share));
    return shares;
}

void kept_lines_begin_window(struct kept_lines *kept, struct catalog *catalog, const growth_vec *totals)
{
    uint64_t explained = explained_bytes_in(kept, catalog, totals);
    growth_vec settled = divide(kept, explained);
    kept->explained_at_start = explained;
    vec_free(&kept->settled);
    kept->settled = settled;
    kept->windows++;
    kept->at_window_start.count = 0;
    vec_append(&kept->at_window_start, totals);
}

static void forget_latest_window(struct kept_lines *kept)
{
    u64_vec lines = {0};
    map_each(entry, &kept->explained)
        if (entry->value == kept->windows)
            vec_push(&lines, entry->key);
    vec_each(line, &lines)
        map_remove(&kept->explained, *line);
    vec_free(&lines);
    kept->survivors.count = 0;
}

static void explain_lines_that_have_grown(struct kept_lines *kept, struct catalog *catalog,
                                          const growth_vec *totals)
{
    struct map bytes_before = {0};
    vec_each(growth, &kept->at_window_start)
        map_put(&bytes_before, growth->stack + 1ULL)->value = heap_bytes_of(catalog, growth);
    vec_each(growth, totals) {
        if (heap_bytes_of(catalog, growth) <= map_get(&bytes_before, growth->stack + 1ULL))
            continue;
        struct map_entry *line = map_put(&kept->explained, line_of(kept, catalog, growth->stack));
        if (!line->value)
            line->value = kept->windows;
    }
    map_free(&bytes_before);
}

bool kept_lines_set_result(struct kept_lines *kept, struct catalog *catalog,
                           const struct window_result *result)
{
    assert(kept->windows > 0);
    const growth_vec *totals = result->totals, *survivors = result->survivors;
    forget_latest_window(kept);
    uint64_t before = heap_growth_in(catalog, &kept->at_window_start);
    uint64_t now = heap_growth_in(catalog, totals);
    uint64_t growth = now - MIN(before, now);
    uint64_t survived = sum_of(survivors);
    /* A heap shrinks and grows with its temporaries, which can hide so much growth in a short time. */
    uint64_t hidden = MIN(result->temporaries, now);
    bool are_too_few = survived < MAX(growth / MOST_GROWTH_PER_SURVIVOR, LEAST_SURVIVORS);
    bool are_too_many = survived > MAX(growth * MOST_SURVIVORS_PER_GROWTH, hidden);
    if (are_too_few || are_too_many)
        return false;
    growth = MAX(growth, survived);
    explain_lines_that_have_grown(kept, catalog, totals);
    vec_each(survivor, survivors)
        vec_push(&kept->survivors,
                 (struct growth){.bytes = survivor->bytes,
                                 .stack = catalog_add_remark(catalog, survivor->stack, FRAME_KEPT)});
    uint64_t by_survivors = MIN((uint64_t)(BYTES_PER_SURVIVING_BYTE * (double)survived), growth);
    kept->for_temporaries = MIN(growth - by_survivors, result->temporaries);
    kept->share = (double)by_survivors / (double)(growth - kept->for_temporaries);
    kept->most_bytes = now * LONGEST_EXTRAPOLATION;
    return true;
}

growth_vec kept_lines_apply(struct kept_lines *kept, struct catalog *catalog, const growth_vec *totals)
{
    uint64_t explained = explained_bytes_in(kept, catalog, totals);
    growth_vec result = divide(kept, explained);
    /* Rounding leaves a few bytes, which are not worth a line. */
    uint64_t left = explained - MIN(explained, sum_of(&result) + result.count * 2);
    vec_each(growth, totals) {
        uint64_t its_part = explained_bytes_of(kept, catalog, growth);
        struct growth rest = *growth;
        rest.bytes = growth->bytes - its_part + scale(its_part, left, explained);
        if (rest.bytes)
            vec_push(&result, rest);
    }
    return result;
}
