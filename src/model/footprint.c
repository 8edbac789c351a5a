#include "model/footprint.h"

#include "base/clock.h"

#define MAX_FIGURES 65536 /* per survey, since a damaged recording might never close one */
/* Smaller changes are normal variation, and are not reported as growth. */
#define LEAST_GROWTH (256 << 10)
/* A spike is above the latest size by so many bytes, and by one part in so many of that size. */
#define LEAST_SPIKE (16 << 20)
#define LEAST_SPIKE_SHARE 4
/* Two gaps are about as wide if they differ by less than one part in so many. */
#define SAME_GAP_SHARE 8

const char *const memory_part_names[MEMORY_PARTS] = {"heap_in_use", "heap_free", "python", "stacks",
                                                     "files",       "shared",    "other"};
const char *const memory_cause_names[MEMORY_CAUSES] = {
    "heap", "fragmentation", "python", "copy-on-write", "stacks", "mappings", "files", "shared", "garbage"};

static const enum memory_cause cause_of_part[MEMORY_PARTS] = {
    [PART_HEAP_IN_USE] = MEMORY_HEAP, [PART_HEAP_FREE] = MEMORY_FRAGMENTATION,
    [PART_PYTHON] = MEMORY_PYTHON,    [PART_STACKS] = MEMORY_STACKS,
    [PART_FILES] = MEMORY_FILES,      [PART_SHARED] = MEMORY_MAPPINGS,
    [PART_OTHER] = MEMORY_MAPPINGS,
};

uint64_t figures_bytes(const event_vec *figures, enum figure_kind kind)
{
    uint64_t sum = 0;
    figures_each(event, figures, kind)
        sum += event->figure.bytes;
    return sum;
}

uint64_t figures_count(const event_vec *figures, enum figure_kind kind)
{
    uint64_t sum = 0;
    figures_each(event, figures, kind)
        sum += event->figure.count;
    return sum;
}

const struct event *figures_find(const event_vec *figures, enum figure_kind kind, uint32_t index)
{
    figures_each(event, figures, kind)
        if (event->figure.index == index)
            return event;
    return NULL;
}

uint64_t figures_part(const event_vec *figures, enum memory_part part)
{
    const struct event *event = figures_find(figures, FIGURE_PART, part);
    return event ? event->figure.bytes : 0;
}

static void keep_survey(struct memory_survey *survey, const event_vec *figures, uint64_t time,
                        uint64_t live_bytes)
{
    survey->live_bytes = live_bytes;
    survey->figures.count = 0;
    survey->time = time;
    vec_append(&survey->figures, figures);
}

static uint64_t bytes_outside_blocks(const struct memory_survey *survey)
{
    uint64_t resident = figures_bytes(&survey->figures, FIGURE_PART);
    return resident - MIN(resident, survey->live_bytes);
}

/* A program that frees its last blocks on the way out widens the gap a little, and then nothing is left to
 * show what has held the memory in place. The earlier survey is the one that explains it. */
static bool shows_gap_better(const struct memory_survey *later, const struct memory_survey *earlier)
{
    uint64_t least = bytes_outside_blocks(earlier);
    if (figures_bytes(&later->figures, FIGURE_PINNED) < figures_bytes(&earlier->figures, FIGURE_PINNED) / 2)
        least += least / SAME_GAP_SHARE;
    return bytes_outside_blocks(later) >= least;
}

struct growth *footprint_growth_of(struct footprint *footprint, uint32_t stack)
{
    struct map_entry *entry = map_put(&footprint->growth_of_stack, stack + 1ULL);
    if (!entry->value) {
        vec_push(&footprint->growth, (struct growth){.stack = stack});
        entry->value = footprint->growth.count;
    }
    return &footprint->growth.items[entry->value - 1];
}

void footprint_add_figure(struct footprint *footprint, const struct event *event)
{
    if (footprint->open_figures.count < MAX_FIGURES)
        vec_push(&footprint->open_figures, *event);
}

void footprint_close_survey(struct footprint *footprint, const struct event *event, uint64_t live_bytes)
{
    event_vec *figures = &footprint->open_figures;
    keep_survey(&footprint->latest, figures, event->time, live_bytes);
    if (event->flags & SURVEY_AT_START)
        keep_survey(&footprint->first, figures, event->time, live_bytes);
    if (shows_gap_better(&footprint->latest, &footprint->least_explained))
        keep_survey(&footprint->least_explained, figures, event->time, live_bytes);
    figures->count = 0;
}

bool footprint_was_beside(const struct footprint *footprint, const struct footprint *other)
{
    if (!footprint->has_ended)
        return !other->has_ended;
    /* The workers of one job end a moment apart. */
    bool had_ended_before = other->has_ended && other->end_time + SECOND < footprint->end_time;
    return !had_ended_before && other->start_time <= footprint->end_time;
}

void footprint_free(struct footprint *footprint)
{
    if (!footprint)
        return;
    vec_free(&footprint->open_figures);
    vec_free(&footprint->first.figures);
    vec_free(&footprint->latest.figures);
    vec_free(&footprint->least_explained.figures);
    inventory_free(&footprint->inventory);
    vec_free(&footprint->growth);
    vec_free(&footprint->peak.growth);
    map_free(&footprint->growth_of_stack);
    vec_free(&footprint->holders.holders);
    free(footprint);
}

uint64_t footprint_peak(const struct footprint *footprint)
{
    const event_vec *figures = &footprint->latest.figures;
    uint64_t peak = MAX(figures_bytes(figures, FIGURE_PEAK), footprint->peak.resident);
    /* The kernel's count is approximate, and a survey's is exact. */
    return peak ? MAX(peak, figures_bytes(figures, FIGURE_PART)) : 0;
}

bool footprint_has_spike(const struct footprint *footprint)
{
    uint64_t resident = figures_bytes(&footprint->latest.figures, FIGURE_PART);
    return footprint->peak.resident > resident + MAX(resident / LEAST_SPIKE_SHARE, LEAST_SPIKE);
}

static uint64_t copied_by_all_stacks(const struct footprint *footprint)
{
    uint64_t copied = 0;
    vec_each(growth, &footprint->growth)
        copied += growth->copied;
    return copied;
}

/* Garbage lies in the parts like any other memory, and it is not known in which. */
static void set_garbage_apart(uint64_t shares[MEMORY_CAUSES], uint64_t garbage)
{
    static const enum memory_cause sources[] = {MEMORY_HEAP, MEMORY_PYTHON, MEMORY_MAPPINGS};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        uint64_t moved = MIN(shares[sources[i]], garbage - shares[MEMORY_GARBAGE]);
        shares[sources[i]] -= moved;
        shares[MEMORY_GARBAGE] += moved;
    }
}

static struct memory_verdict largest_share(const uint64_t shares[MEMORY_CAUSES], bool is_growth)
{
    struct memory_verdict verdict = {.is_growth = is_growth};
    for (enum memory_cause cause = 0; cause < MEMORY_CAUSES; cause++) {
        verdict.whole += shares[cause];
        if (shares[cause] > verdict.bytes) {
            verdict.cause = cause;
            verdict.bytes = shares[cause];
        }
    }
    return verdict;
}

/* The pages of a shared file that the process has touched are among its mappings too, and count only once. */
static void add_shared_files(uint64_t shares[MEMORY_CAUSES], uint64_t bytes, uint64_t resident)
{
    shares[MEMORY_SHARED] = bytes;
    shares[MEMORY_MAPPINGS] -= MIN(shares[MEMORY_MAPPINGS], MIN(resident, bytes));
}

static struct memory_verdict judge_private_memory(const struct footprint *footprint)
{
    const event_vec *figures = &footprint->latest.figures;
    /* A part's `count` is its private bytes. */
    uint64_t all_private = figures_count(figures, FIGURE_PART);
    /* The survey's estimate and the stacks' growth measure the same pages, so they are not added up. */
    uint64_t copied = MAX(figures_bytes(figures, FIGURE_COPIED), copied_by_all_stacks(footprint));
    copied = MIN(copied, all_private);

    uint64_t shares[MEMORY_CAUSES] = {[MEMORY_COPY_ON_WRITE] = copied};
    figures_each(part, figures, FIGURE_PART) {
        uint64_t bytes = part->figure.count;
        /* Copied pages are counted in the parts too. It is not known in which, so all shrink
         * in proportion. */
        if (copied)
            bytes = (uint64_t)((double)bytes * (double)(all_private - copied) / (double)all_private);
        /* A damaged recording can have any index. */
        shares[cause_of_part[part->figure.index % MEMORY_PARTS]] += bytes;
    }
    set_garbage_apart(shares, footprint->holders.garbage);
    /* A file with a name may be anybody's. */
    struct resource_total files = inventory_nameless_files(&footprint->inventory);
    add_shared_files(shares, files.bytes, files.resident);
    return largest_share(shares, /*is_growth=*/false);
}

static struct memory_verdict judge_growth(const struct footprint *footprint)
{
    /* A copy replaces a page that was resident already, so the growth of the parts does not include it. */
    uint64_t shares[MEMORY_CAUSES] = {[MEMORY_COPY_ON_WRITE] = copied_by_all_stacks(footprint)};
    for (enum memory_part part = 0; part < MEMORY_PARTS; part++) {
        uint64_t before = figures_part(&footprint->first.figures, part);
        uint64_t now = figures_part(&footprint->latest.figures, part);
        if (now > before)
            shares[cause_of_part[part]] += now - before;
    }
    set_garbage_apart(shares, footprint->holders.garbage_grown);
    struct resource_total files = inventory_total(&footprint->inventory, CLASS_SHARED_FILES);
    add_shared_files(shares, files.grown, files.resident);
    return largest_share(shares, /*is_growth=*/true);
}

struct memory_verdict footprint_verdict(const struct footprint *footprint)
{
    struct memory_verdict growth = judge_growth(footprint);
    bool has_first_survey = footprint->first.figures.count > 0;
    if (has_first_survey && growth.whole >= LEAST_GROWTH)
        return growth;
    return judge_private_memory(footprint);
}
