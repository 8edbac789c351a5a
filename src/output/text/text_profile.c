#include "output/text/text_profile.h"

#include <assert.h>
#include <inttypes.h>

#include "base/text.h"
#include "model/growth_lines.h"
#include "output/text/text_memory.h"
#include "output/text/text_stack.h"

#define TOP_ENTRIES 5
#define INTERVALS_KEPT 8

static struct short_text text_of_value(enum measure measure, uint64_t value)
{
    bool is_count = measure == MEASURE_ALLOCATIONS || measure == MEASURE_SHORT_LIVED;
    if (!is_count)
        return text_bytes(value);
    struct short_text count;
    snprintf(count.text, sizeof(count.text), "%" PRIu64, value);
    return count;
}

static void put_ranking(const struct text_report *report, struct catalog *catalog,
                        const struct profile *profile, const char *title, enum measure measure)
{
    entry_vec entries = profile_entries(catalog, report->grouping, profile, measure, TOP_ENTRIES);
    if (entries.count)
        text_put_line(report, STYLE_STRONG, "%s:", title);
    vec_each(entry, &entries) {
        char *note = must_format("%s in use of %s allocated in %" PRIu64 " call%s",
                                 text_bytes(entry->in_use).text, text_bytes(entry->allocated.bytes).text,
                                 entry->allocated.blocks, text_plural(entry->allocated.blocks));
        text_put_entry(report, catalog, text_of_value(measure, entry->value).text, entry->stack, note);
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
    bool is_of_pools = profile != &model->history.profile;
    if (model->peak_resident && !is_of_pools)
        text_put(report, STYLE_PLAIN, ", and at most %s resident", text_bytes(model->peak_resident).text);
    text_put_line(report, STYLE_PLAIN,
                  "; %s left at the end; %" PRIu64 " allocations of %s in all, %" PRIu64
                  " of them short-lived",
                  text_bytes(profile->left.bytes).text, profile->allocated.blocks,
                  text_bytes(profile->allocated.bytes).text, profile->short_lived);
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        put_ranking(report, model->catalog, profile, sections[i].title, sections[i].measure);
}

/* A survey divides all of a process's resident memory into parts, so this is their sum. */
static uint64_t resident_at(const struct memory_survey *survey)
{
    return figures_bytes(&survey->figures, FIGURE_PART);
}

/* Whether the process still runs, and is within a quarter of the size that it had at its latest survey. */
static bool is_survey_current(const struct model *model, const struct footprint *footprint)
{
    const struct process *process = model_find_process(model, footprint->pid);
    uint64_t surveyed = resident_at(&footprint->latest);
    uint64_t least = surveyed / 4 * 3;
    uint64_t most = least + surveyed / 2;
    return process && process->resident >= least && process->resident <= most;
}

/* A traced process is surveyed only when it has much more resident than its blocks explain. These two
 * functions explain that gap for the largest such process. */
static void put_widest_gap(const struct text_report *report, const struct model *model)
{
    const struct footprint *largest = NULL;
    uint64_t most = 0;
    vec_each(footprint, &model->footprints) {
        uint64_t resident = resident_at(&(*footprint)->least_explained);
        if (resident > most) {
            most = resident;
            largest = *footprint;
        }
    }
    if (largest)
        text_put_gap(report, model, largest, &largest->least_explained);
}

static void put_current_gap(const struct text_report *report, const struct model *model)
{
    const struct footprint *largest = NULL;
    uint64_t most = 0;
    vec_each(footprint, &model->footprints) {
        uint64_t resident = resident_at(&(*footprint)->latest);
        if (resident > most && is_survey_current(model, *footprint)) {
            most = resident;
            largest = *footprint;
        }
    }
    if (largest)
        text_put_gap(report, model, largest, &largest->latest);
}

void text_put_profile(const struct text_report *report, const struct model *model)
{
    put_profile(report, model, &model->history.profile, "Heap profile");
    put_widest_gap(report, model);
    put_profile(report, model, &model->pool_history.profile, "Declared pools, inside that memory");
}

/* An interval is the time between two samples. */
struct entry_history {
    uint64_t live[INTERVALS_KEPT + 1]; /* bytes at each sample, the latest first */
    uint32_t stack;
    /* The rest is worked out anew for each sample. */
    size_t rises;         /* the intervals in which it grew */
    uint64_t gain;        /* over all intervals */
    uint64_t steady_gain; /* in a usual interval */
};

typedef VEC(struct entry_history) entry_histories;

static int compare_changes(const void *a, const void *b)
{
    return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

/* Sorts `changes` in place. Of two middle values it takes the lower. */
static int64_t median_of(int64_t *changes, size_t count)
{
    assert(count > 0);
    qsort(changes, count, sizeof(*changes), compare_changes);
    return changes[(count - 1) / 2];
}

/* A leak gains a little in most intervals, and is to rank above things that gain more but are no leak. So the
 * steady gain is the lower of the median and the mean, taken since the entry first rose. The median discounts
 * one large allocation, and the mean discounts a cache that fills and is emptied. An entry that has risen
 * only once, or not over the last two intervals, has no steady gain. */
static void measure_gain(struct entry_history *entry, size_t intervals)
{
    assert(intervals <= INTERVALS_KEPT);
    int64_t changes[INTERVALS_KEPT];
    size_t since_first_rise = 0;
    entry->rises = 0;
    for (size_t i = 0; i < intervals; i++) {
        changes[i] = (int64_t)(entry->live[i] - entry->live[i + 1]);
        if (changes[i] > 0) {
            entry->rises++;
            since_first_rise = i + 1;
        }
    }
    uint64_t now = entry->live[0], oldest = entry->live[intervals];
    entry->gain = now > oldest ? now - oldest : 0;
    entry->steady_gain = 0;
    bool has_stopped = now <= entry->live[MIN(intervals, 2)];
    if (has_stopped || entry->rises < 2)
        return;
    int64_t median = median_of(changes, since_first_rise);
    uint64_t mean = entry->gain / since_first_rise;
    if (median > 0)
        entry->steady_gain = MIN(mean, (uint64_t)median);
}

static int steadiest_first(const void *left, const void *right)
{
    const struct entry_history *a = left, *b = right;
    if (a->steady_gain != b->steady_gain)
        return COMPARE(b->steady_gain, a->steady_gain);
    if (a->gain != b->gain)
        return COMPARE(b->gain, a->gain);
    return COMPARE(a->stack, b->stack);
}

/* A profile of growth keeps that of ended processes for the last report, so it does not tell what is there
 * now. */
static entry_vec list_present_memory(const struct model *model)
{
    entry_vec entries = {0};
    if (model_profile_is_of_growth(model)) {
        vec_each(footprint, &model->footprints)
            if (!(*footprint)->has_ended)
                entries_add_growth(&entries, model->catalog, &(*footprint)->growth);
        return entries;
    }
    vec_each(site, &model->history.profile.sites)
        if (site->live.bytes)
            vec_push(&entries, (struct entry){.value = site->live.bytes, .stack = site->stack});
    return entries;
}

/* Returns the bytes of all entries. */
static uint64_t add_sample(const struct text_report *report, const struct model *model,
                           struct growth_history *history)
{
    entry_vec entries = list_present_memory(model);
    uint64_t total = 0;
    vec_each(entry, &entries)
        total += entry->value;
    entries_group(model->catalog, report->grouping, &entries, SIZE_MAX);
    map_each(known, &history->entries) {
        struct entry_history *entry = known->pointer;
        memmove(entry->live + 1, entry->live, INTERVALS_KEPT * sizeof(*entry->live));
        entry->live[0] = 0;
    }
    vec_each(entry, &entries) {
        struct map_entry *known = map_put(&history->entries, entry->key);
        if (!known->pointer)
            known->pointer = must_alloc(sizeof(struct entry_history));
        struct entry_history *past = known->pointer;
        past->live[0] = entry->value;
        past->stack = entry->stack;
    }
    history->samples++;
    vec_free(&entries);
    return total;
}

static entry_histories find_growing(struct growth_history *history, size_t intervals)
{
    entry_histories growing = {0};
    map_each(known, &history->entries) {
        struct entry_history *entry = known->pointer;
        measure_gain(entry, intervals);
        if (entry->gain)
            vec_push(&growing, *entry);
    }
    vec_sort(&growing, steadiest_first);
    growing.count = MIN(growing.count, TOP_ENTRIES);
    return growing;
}

void text_put_top(const struct text_report *report, const struct model *model, struct growth_history *history)
{
    const struct profile *profile = &model->history.profile;
    uint64_t present = add_sample(report, model, history);
    size_t intervals = MIN(history->samples, INTERVALS_KEPT);
    entry_histories growing = find_growing(history, intervals);
    text_end_line(report);
    text_put(report, STYLE_STRONG, "[%.1f s] %s resident; %s ", (double)model->time / SECOND,
             text_bytes(model->resident).text, text_bytes(present).text);
    if (model_profile_is_of_growth(model))
        text_put(report, STYLE_STRONG, "has come and stayed.");
    else
        text_put(report, STYLE_STRONG, "live in %" PRIu64 " blocks allocated while tracing.",
                 profile->live.blocks);
    text_put_line(report, STYLE_STRONG, "%s", growing.count ? " Growing:" : "");
    vec_each(entry, &growing) {
        char *amount = must_format("+%s", text_bytes(entry->gain).text);
        char *note = NULL;
        if (intervals > 1)
            note = must_format("rose in %zu of the last %zu intervals, to %s", entry->rises, intervals,
                               text_bytes(entry->live[0]).text);
        else
            note = must_format("rose to %s", text_bytes(entry->live[0]).text);
        text_put_entry(report, model->catalog, amount, entry->stack, note);
        free(amount);
        free(note);
    }
    put_current_gap(report, model);
    vec_free(&growing);
    fflush(report->out);
}

void growth_history_free(struct growth_history *history)
{
    map_free_with_values(&history->entries);
}
