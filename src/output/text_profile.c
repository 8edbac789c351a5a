#include "output/text_profile.h"

#include <inttypes.h>

#include "base/text.h"
#include "output/text_memory.h"
#include "output/text_stack.h"

#define TOP_ENTRIES 5
#define INTERVALS_KEPT 8

static void put_ranking(const struct text_report *report, struct catalog *catalog,
                        const struct profile *profile, const char *title, enum measure measure)
{
    entry_vec entries = profile_entries(catalog, report->grouping, profile, measure, TOP_ENTRIES);
    if (entries.count)
        text_put_line(report, STYLE_STRONG, "%s:", title);
    vec_each(entry, &entries) {
        char count[24],
            *note = must_format("%s in use of %s allocated in %" PRIu64 " call%s",
                                text_bytes(entry->in_use).text, text_bytes(entry->allocated.bytes).text,
                                entry->allocated.blocks, text_plural(entry->allocated.blocks));
        snprintf(count, sizeof(count), "%" PRIu64, entry->value);
        text_put_entry(report, catalog,
                       measure == MEASURE_ALLOCATIONS || measure == MEASURE_SHORT_LIVED
                           ? count
                           : text_bytes(entry->value).text,
                       entry->stack, note);
        free(note);
    }
    if (entries.count)
        text_end_line(report);
    vec_free(&entries);
}

static void put_profile(const struct text_report *report, const struct model *model,
                        const struct profile *profile, const char *title)
{
    static const struct {
        const char *title;
        enum measure measure;
    } sections[] = {
        {"At the peak", MEASURE_PEAK_BYTES},
        {"Still allocated at the end", MEASURE_BYTES_IN_USE},
        {"Most allocations", MEASURE_ALLOCATIONS},
        {"Most blocks freed within a millisecond", MEASURE_SHORT_LIVED},
    };
    if (!profile->allocated.blocks)
        return;
    text_put(report, STYLE_STRONG, "%s:", title);
    text_put(report, STYLE_PLAIN, " peak %s live at %.2f s", text_bytes(profile->peak_bytes).text,
             (double)profile->peak_time / SECOND);
    if (model->peak_resident && profile == &model->history.profile)
        text_put(report, STYLE_PLAIN, ", and at most %s resident", text_bytes(model->peak_resident).text);
    text_put_line(report, STYLE_PLAIN,
                  "; %s left at the end; %" PRIu64 " allocations of %s in all, %" PRIu64
                  " of them short-lived",
                  text_bytes(profile->left.bytes).text, profile->allocated.blocks,
                  text_bytes(profile->allocated.bytes).text, profile->short_lived);
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        put_ranking(report, model->catalog, profile, sections[i].title, sections[i].measure);
}

/* For the process whose resident memory has parted furthest from its blocks. */
static void put_gap(const struct text_report *report, const struct model *model, bool is_now)
{
    const struct footprint *widest = NULL;
    uint64_t most = 0;
    vec_each(footprint, &model->footprints) {
        const event_vec *figures = is_now ? &(*footprint)->latest.figures : &(*footprint)->widest.figures;
        const struct process *process = model_find_process(model, (*footprint)->pid);
        uint64_t all = figures_bytes(figures, FIGURE_PART);
        if (all > most && (!is_now || (process && process->resident - all / 4 * 3 <= all / 2))) {
            most = all;
            widest = *footprint;
        }
    }
    if (widest)
        text_put_gap(report, model->catalog, widest, is_now ? &widest->latest : &widest->widest);
}

void text_put_profile(const struct text_report *report, const struct model *model)
{
    put_profile(report, model, &model->history.profile, "Heap profile");
    put_gap(report, model, false);
    put_profile(report, model, &model->pool_history.profile, "Declared pools, inside that memory");
}

struct entry_history {
    uint64_t live[INTERVALS_KEPT + 1]; /* the latest first */
    uint32_t stack;
    size_t rises;
    uint64_t gain, steady_gain;
};

static int compare_changes(const void *a, const void *b)
{
    return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

/* Its usual gain in an interval, since it began to rise. One large allocation has none, nor has what has
 * stopped, and a sawtooth gains nothing in all. */
static void measure_gain(struct entry_history *entry, size_t intervals)
{
    int64_t changes[INTERVALS_KEPT];
    size_t rising = 1;
    entry->rises = 0;
    for (size_t i = 0; i < intervals; i++) {
        changes[i] = (int64_t)(entry->live[i] - entry->live[i + 1]);
        entry->rises += changes[i] > 0;
        rising = changes[i] > 0 ? i + 1 : rising;
    }
    bool has_stopped = entry->live[0] <= entry->live[MIN(intervals, 2)];
    qsort(changes, rising, sizeof(*changes), compare_changes);
    entry->gain = entry->live[0] - MIN(entry->live[0], entry->live[intervals]);
    entry->steady_gain = has_stopped || entry->rises < 2
                             ? 0
                             : MIN(entry->gain / rising, (uint64_t)MAX(changes[(rising - 1) / 2], 0));
}

static int steadiest_first(const void *left, const void *right)
{
    const struct entry_history *a = left, *b = right;
    return a->steady_gain != b->steady_gain ? COMPARE(b->steady_gain, a->steady_gain)
           : a->gain != b->gain             ? COMPARE(b->gain, a->gain)
                                            : COMPARE(a->stack, b->stack);
}

static void add_sample(const struct text_report *report, const struct model *model,
                       struct growth_history *history)
{
    entry_vec entries = {0};
    vec_each(site, &model->history.profile.sites)
        if (site->live.bytes)
            vec_push(&entries, (struct entry){.value = site->live.bytes, .stack = site->stack});
    entries_group(model->catalog, report->grouping, &entries, SIZE_MAX);
    map_each(known, &history->entries) {
        struct entry_history *entry = known->pointer;
        memmove(entry->live + 1, entry->live, INTERVALS_KEPT * sizeof(*entry->live));
        entry->live[0] = 0;
    }
    vec_each(entry, &entries) {
        struct map_entry *known = map_put(&history->entries, entry->key);
        struct entry_history *past = known->pointer =
            known->pointer ? known->pointer : must_alloc(sizeof(*past));
        past->live[0] = entry->value;
        past->stack = entry->stack;
    }
    history->calls++;
    vec_free(&entries);
}

void text_put_top(const struct text_report *report, const struct model *model, struct growth_history *history)
{
    const struct profile *profile = &model->history.profile;
    VEC(struct entry_history) growing = {0};
    add_sample(report, model, history);
    size_t intervals = MIN(history->calls, INTERVALS_KEPT);
    map_each(known, &history->entries) {
        measure_gain(known->pointer, intervals);
        if (((struct entry_history *)known->pointer)->gain)
            vec_push(&growing, *(struct entry_history *)known->pointer);
    }
    vec_sort(&growing, steadiest_first);
    growing.count = MIN(growing.count, TOP_ENTRIES);
    text_end_line(report);
    text_put_line(report, STYLE_STRONG,
                  "[%.1f s] %s resident; %s live in %" PRIu64 " blocks allocated while tracing.%s",
                  (double)model->time / SECOND, text_bytes(model->resident).text,
                  text_bytes(profile->live.bytes).text, profile->live.blocks,
                  growing.count ? " Growing:" : "");
    vec_each(entry, &growing) {
        char *amount = must_format("+%s", text_bytes(entry->gain).text),
             *note = must_format("rose in %zu of the last %zu interval%s, to %s", entry->rises, intervals,
                                 text_plural(intervals), text_bytes(entry->live[0]).text);
        text_put_entry(report, model->catalog, amount, entry->stack, note);
        free(amount);
        free(note);
    }
    put_gap(report, model, true);
    vec_free(&growing);
    fflush(report->out);
}

void growth_history_free(struct growth_history *history)
{
    map_free_with_values(&history->entries);
}
