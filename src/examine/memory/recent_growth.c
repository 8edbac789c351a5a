#include "examine/memory/recent_growth.h"

/* A new peak must exceed the old by one part in so many. Each costs a copy of the rises. */
#define PEAK_MARGIN 100

void recent_growth_free(struct recent_growth *recent)
{
    vec_free(&recent->rises);
    vec_free(&recent->sweep.totals);
    vec_free(&recent->peak_rises);
}

static void leave_peak(struct recent_growth *recent)
{
    if (!recent->is_at_peak)
        return;
    recent->is_at_peak = false;
    recent->peak_rises.count = 0;
    vec_append(&recent->peak_rises, &recent->rises);
}

static void rise(struct recent_growth *recent, uint64_t bytes)
{
    growth_vec *rises = &recent->rises;
    if (!rises->count || rises->items[rises->count - 1].stack != recent->latest_stack)
        vec_push(rises, (struct growth){.stack = recent->latest_stack});
    rises->items[rises->count - 1].bytes += bytes;
}

static void fall(struct recent_growth *recent, uint64_t bytes)
{
    leave_peak(recent);
    growth_vec *rises = &recent->rises;
    while (bytes && rises->count) {
        struct growth *latest = &rises->items[rises->count - 1];
        uint64_t taken = MIN(bytes, latest->bytes);
        bytes -= taken;
        latest->bytes -= taken;
        latest->copied = MIN(latest->copied, latest->bytes);
        if (!latest->bytes)
            rises->count--;
    }
}

static void set_size(struct recent_growth *recent, uint64_t size)
{
    recent->size = size;
    recent->has_size = true;
    uint64_t margin = recent->is_at_peak ? 0 : recent->peak_size / PEAK_MARGIN;
    if (size > recent->peak_size + margin) {
        recent->peak_size = size;
        recent->is_at_peak = true;
    }
}

static void change_size(struct recent_growth *recent, uint64_t size)
{
    if (recent->has_size && size > recent->size)
        rise(recent, size - recent->size);
    else if (size < recent->size)
        fall(recent, recent->size - size);
    set_size(recent, size);
}

struct ranked_total {
    uint64_t last_rise; /* its index plus one, or 0 */
    struct growth total;
};

/* Replaces the rises by the sweep's totals, in the order in which their stacks have last risen. */
static void adopt_sweep(struct recent_growth *recent)
{
    if (recent->sweep.size < recent->size)
        leave_peak(recent);
    struct map last_rise_of = {0};
    for (size_t i = 0; i < recent->rises.count; i++)
        map_put(&last_rise_of, recent->rises.items[i].stack + 1ULL)->value = i + 1;
    VEC(struct ranked_total) ranked = {0};
    vec_each(total, &recent->sweep.totals)
        vec_push(&ranked, (struct ranked_total){map_get(&last_rise_of, total->stack + 1ULL), *total});
    vec_sort(&ranked, compare_u64);
    recent->rises.count = 0;
    vec_each(item, &ranked)
        vec_push(&recent->rises, item->total);
    vec_free(&ranked);
    map_free(&last_rise_of);
    recent->sweep.time = 0;
    set_size(recent, recent->sweep.size);
}

void recent_growth_note_fault(struct recent_growth *recent, uint64_t time, uint64_t size, uint32_t stack)
{
    if (recent->sweep.time && time > recent->sweep.time)
        adopt_sweep(recent);
    change_size(recent, size);
    recent->latest_stack = stack;
}

void recent_growth_note_populating(struct recent_growth *recent, uint32_t stack)
{
    recent->latest_stack = stack;
}

void recent_growth_note_sweep(struct recent_growth *recent, uint64_t time, uint64_t size,
                              const growth_vec *totals)
{
    recent->sweep.totals.count = 0;
    vec_append(&recent->sweep.totals, totals);
    recent->sweep.size = size;
    recent->sweep.time = time;
    /* A process that has grown since its last sample has not begun to die. */
    if (size > recent->size)
        adopt_sweep(recent);
}

void recent_growth_note_kill(struct recent_growth *recent, uint64_t size)
{
    change_size(recent, size);
}

static growth_vec add_up(const growth_vec *rises)
{
    growth_vec totals = {0};
    struct map number_of_stack = {0}; /* its index in the totals, plus one */
    vec_each(item, rises) {
        struct map_entry *number = map_put(&number_of_stack, item->stack + 1ULL);
        if (!number->value) {
            vec_push(&totals, (struct growth){.stack = item->stack});
            number->value = totals.count;
        }
        assert(number->value <= totals.count);
        totals.items[number->value - 1].bytes += item->bytes;
        totals.items[number->value - 1].copied += item->copied;
    }
    map_free(&number_of_stack);
    return totals;
}

growth_vec recent_growth_totals(const struct recent_growth *recent)
{
    return add_up(&recent->rises);
}

growth_vec recent_growth_at_peak(const struct recent_growth *recent)
{
    return add_up(recent->is_at_peak ? &recent->rises : &recent->peak_rises);
}
