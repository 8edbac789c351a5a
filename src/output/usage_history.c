#include "output/usage_history.h"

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
    return a->site != b->site ? COMPARE(a->site, b->site) : COMPARE(a->slice, b->slice);
}

void usage_changes_merge(usage_change_vec *changes)
{
    size_t count = 0;
    vec_sort(changes, by_site_and_slice);
    vec_each(change, changes) {
        if (!count || by_site_and_slice(&changes->items[count - 1], change)) {
            changes->items[count++] = *change;
            continue;
        }
        struct usage_change *sum = &changes->items[count - 1];
        sum->allocated.blocks += change->allocated.blocks;
        sum->allocated.bytes += change->allocated.bytes;
        sum->in_use = (int64_t)((uint64_t)sum->in_use + (uint64_t)change->in_use);
    }
    changes->count = count;
}

static void close_slice(struct usage_history *history)
{
    const struct profile *profile = &history->model->history.profile;
    uint32_t slice = (uint32_t)(MAX(history->steps, 1) - 1) / STEPS_IN_A_SLICE;
    while (history->sums.count < profile->sites.count)
        vec_push(&history->sums, (struct usage_change){0});
    for (uint32_t i = 0; i < profile->sites.count; i++) {
        const struct profile_site *site = &profile->sites.items[i];
        struct usage_change *sum = &history->sums.items[i];
        uint64_t in_use = profile_in_use(profile, site).bytes;
        struct usage_change change = {
            i,
            slice,
            {site->allocated.blocks - sum->allocated.blocks, site->allocated.bytes - sum->allocated.bytes},
            (int64_t)(in_use - (uint64_t)sum->in_use)};
        if (change.allocated.blocks || change.allocated.bytes || change.in_use)
            vec_push(&history->changes, change);
        *sum = (struct usage_change){.allocated = site->allocated, .in_use = (int64_t)in_use};
    }
}

static void halve(uint64_t *points)
{
    for (size_t i = 0; i < USAGE_STEPS; i++)
        points[i] = i < USAGE_STEPS / 2 ? MAX(points[2 * i], points[2 * i + 1]) : 0;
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
    while ((history->start + event->time) / history->step >= USAGE_STEPS)
        double_step(history);
    size_t now = (history->start + event->time) / history->step, last = MAX(history->steps, 1) - 1;
    if (now / STEPS_IN_A_SLICE > last / STEPS_IN_A_SLICE)
        close_slice(history);
    /* It has had these sizes since the previous event. */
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
