#include "output/page/usage_history.h"

#include <assert.h>

struct usage_history *usage_history_new(const struct model *model)
{
    struct usage_history *history = must_alloc(sizeof(*history));
    history->model = model;
    history->step = TICK;
    return history;
}

void usage_history_free(struct usage_history *history)
{
    vec_free(&history->changes);
    vec_free(&history->sums);
    free(history);
}

static int by_site_and_slice(const void *left, const void *right)
{
    const struct usage_change *a = left, *b = right;
    if (a->site != b->site)
        return COMPARE(a->site, b->site);
    return COMPARE(a->slice, b->slice);
}

static void add_change(struct usage_change *sum, const struct usage_change *change)
{
    sum->allocated.blocks += change->allocated.blocks;
    sum->allocated.bytes += change->allocated.bytes;
    /* The sizes in a damaged recording can overflow, which is defined only for unsigned numbers. */
    sum->in_use = (int64_t)((uint64_t)sum->in_use + (uint64_t)change->in_use);
}

void usage_changes_merge(usage_change_vec *changes)
{
    size_t kept = 0;
    vec_sort(changes, by_site_and_slice);
    vec_each(change, changes) {
        if (kept && by_site_and_slice(&changes->items[kept - 1], change) == 0)
            add_change(&changes->items[kept - 1], change);
        else
            changes->items[kept++] = *change;
    }
    changes->count = kept;
}

static size_t latest_step(const struct usage_history *history)
{
    return history->steps ? history->steps - 1 : 0;
}

/* Notes what each site has changed by since the slice before. */
static void close_slice(struct usage_history *history)
{
    const struct profile *profile = &history->model->history.profile;
    uint32_t slice = (uint32_t)(latest_step(history) / STEPS_PER_SLICE);
    while (history->sums.count < profile->sites.count)
        vec_push(&history->sums, (struct usage_change){0});
    for (uint32_t i = 0; i < profile->sites.count; i++) {
        const struct profile_site *site = &profile->sites.items[i];
        struct usage_change *sum = &history->sums.items[i];
        uint64_t in_use = profile_in_use(profile, site).bytes;
        struct usage_change change = {.site = i,
                                      .slice = slice,
                                      .allocated.blocks = site->allocated.blocks - sum->allocated.blocks,
                                      .allocated.bytes = site->allocated.bytes - sum->allocated.bytes,
                                      .in_use = (int64_t)(in_use - (uint64_t)sum->in_use)};
        if (change.allocated.blocks || change.allocated.bytes || change.in_use)
            vec_push(&history->changes, change);
        add_change(sum, &change);
    }
}

/* Keeps the higher of each two points, which frees the second half. */
static void halve(uint64_t points[USAGE_STEPS])
{
    for (size_t i = 0; i < USAGE_STEPS / 2; i++)
        points[i] = MAX(points[2 * i], points[2 * i + 1]);
    for (size_t i = USAGE_STEPS / 2; i < USAGE_STEPS; i++)
        points[i] = 0;
}

static void double_step(struct usage_history *history)
{
    halve(history->live);
    halve(history->resident);
    vec_each(change, &history->changes)
        change->slice /= 2;
    usage_changes_merge(&history->changes);
    history->steps = (history->steps + 1) / 2;
    history->step *= 2;
}

void usage_history_take(struct usage_history *history, const struct event *event)
{
    if (event->type == EVENT_SESSION)
        history->start = history->steps * history->step - event->time;
    uint64_t time = history->start + event->time;
    while (time / history->step >= USAGE_STEPS)
        double_step(history);
    size_t now = time / history->step, last = latest_step(history);
    assert(last < USAGE_STEPS);
    if (now / STEPS_PER_SLICE > last / STEPS_PER_SLICE)
        close_slice(history);
    /* The model has had its present sizes ever since the previous event. */
    for (size_t i = last; i <= now; i++) {
        history->live[i] = MAX(history->live[i], history->model->history.profile.live.bytes);
        history->resident[i] = MAX(history->resident[i], history->model->resident);
    }
    history->steps = MAX(history->steps, now + 1);
}

void usage_history_finish(struct usage_history *history)
{
    close_slice(history);
}
