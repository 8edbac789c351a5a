#include "model/footprint.h"

#define MAX_FIGURES 65536
/* Below this the process has not grown, but only breathed. */
#define LEAST_GROWTH (256 << 10)

const char *const memory_part_names[MEMORY_PARTS] = {"heap_in_use", "heap_free", "python", "stacks",
                                                     "files",       "shared",    "other"};
const char *const memory_cause_names[MEMORY_CAUSES] = {"heap",   "fragmentation", "python", "copy-on-write",
                                                       "stacks", "mappings",      "files"};

static const enum memory_cause cause_of_part[MEMORY_PARTS] = {
    MEMORY_HEAP,  MEMORY_FRAGMENTATION, MEMORY_PYTHON,  MEMORY_STACKS,
    MEMORY_FILES, MEMORY_MAPPINGS,      MEMORY_MAPPINGS};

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

static uint64_t outside_blocks(const struct memory_survey *survey)
{
    uint64_t all = figures_bytes(&survey->figures, FIGURE_PART);
    return all - MIN(all, survey->live_bytes);
}

static void set_growth(struct footprint *footprint, const struct event *event)
{
    struct map_entry *entry = map_put(&footprint->growth_of_stack, event->stack + 1ULL);
    if (!entry->value) {
        vec_push(&footprint->growth, (struct growth){0});
        entry->value = footprint->growth.count;
    }
    footprint->growth.items[entry->value - 1] =
        (struct growth){event->growth.bytes, event->growth.copied, event->stack};
}

void footprint_take(struct footprint *footprint, const struct event *event, uint64_t live_bytes)
{
    event_vec *open = &footprint->open_figures;
    if (event->type == EVENT_GROWTH) {
        set_growth(footprint, event);
        return;
    }
    if (event->type == EVENT_FIGURE) {
        if (open->count < MAX_FIGURES)
            vec_push(open, *event);
        return;
    }
    if (event->type == EVENT_SURVEY) {
        keep_survey(&footprint->latest, open, event->time, live_bytes);
        if (event->flags & SURVEY_AT_START)
            keep_survey(&footprint->first, open, event->time, live_bytes);
        if (outside_blocks(&footprint->latest) >= outside_blocks(&footprint->widest))
            keep_survey(&footprint->widest, open, event->time, live_bytes);
    }
    open->count = 0;
}

void footprint_free(struct footprint *footprint)
{
    if (!footprint)
        return;
    vec_free(&footprint->open_figures);
    vec_free(&footprint->first.figures);
    vec_free(&footprint->latest.figures);
    vec_free(&footprint->widest.figures);
    vec_free(&footprint->growth);
    map_free(&footprint->growth_of_stack);
    free(footprint);
}

static struct growth footprint_total_growth(const struct footprint *footprint)
{
    struct growth total = {0};
    vec_each(growth, &footprint->growth) {
        total.bytes += growth->bytes;
        total.copied += growth->copied;
    }
    return total;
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

/* Copies lie in the other parts, which give them up in proportion. */
static struct memory_verdict judge_private_memory(const struct footprint *footprint)
{
    const event_vec *figures = &footprint->latest.figures;
    uint64_t shares[MEMORY_CAUSES] = {0}, all = figures_count(figures, FIGURE_PART);
    uint64_t copied =
        MIN(all, MAX(figures_bytes(figures, FIGURE_COPIED), footprint_total_growth(footprint).copied));
    figures_each(part, figures, FIGURE_PART)
        shares[cause_of_part[part->figure.index % MEMORY_PARTS]] +=
            copied ? (uint64_t)((double)part->figure.count * (double)(all - copied) / (double)all)
                   : part->figure.count;
    shares[MEMORY_COPY_ON_WRITE] = copied;
    return largest_share(shares, false);
}

struct memory_verdict footprint_verdict(const struct footprint *footprint)
{
    uint64_t shares[MEMORY_CAUSES] = {[MEMORY_COPY_ON_WRITE] = footprint_total_growth(footprint).copied};
    for (enum memory_part part = 0; part < MEMORY_PARTS; part++) {
        uint64_t before = figures_part(&footprint->first.figures, part),
                 now = figures_part(&footprint->latest.figures, part);
        shares[cause_of_part[part]] += now - MIN(now, before);
    }
    struct memory_verdict verdict = largest_share(shares, true);
    return footprint->first.figures.count && verdict.whole >= LEAST_GROWTH ? verdict
                                                                           : judge_private_memory(footprint);
}
