#include "detect/dispatch.h"
#include "output/page/usage_history.h"
#include "support.h"

#define STACKS 5
#define CHANGES 3000

struct moment {
    uint64_t time, total, live[STACKS];
};

/* The first of the highest moments that a slice has seen. That may be the one before it began. */
static const struct moment *peak_between(const struct moment moments[CHANGES], uint64_t start, uint64_t end)
{
    const struct moment *peak = moments;
    for (const struct moment *moment = moments; moment < moments + CHANGES && moment->time < end; moment++)
        if (moment->time < start || moment->total > peak->total)
            peak = moment;
    return peak;
}

static void change_at_random(struct usage_track *track, struct moment *moment, uint64_t *seed)
{
    uint32_t stack = (uint32_t)random_below(seed, STACKS);
    uint64_t change = random_below(seed, 1000) - moment->live[stack];
    /* The long pauses make the steps double several times at once. */
    moment->time += TICK * random_below(seed, random_below(seed, 200) ? 20 : 20000);
    moment->live[stack] += change;
    moment->total += change;
    usage_track_advance(track, moment->time);
    usage_track_change(track, &(struct usage_change){.stack = stack, .amounts[USAGE_LIVE] = change});
    usage_track_measure(track);
}

TEST(each_slice_knows_what_each_stack_had_at_its_peak)
{
    struct moment *moments = must_alloc(CHANGES * sizeof(*moments));
    for (uint64_t round = 1, seed = 5; round <= 20; round++) {
        struct usage_track *track = usage_track_new(TICK, 0);
        for (size_t i = 1; i < CHANGES; i++) {
            moments[i] = moments[i - 1];
            change_at_random(track, &moments[i], &seed);
        }
        usage_track_finish(track, track->step * (1 + round % 2));
        uint64_t live[STACKS] = {0}, length = track->step * STEPS_PER_SLICE;
        assert_true(track->slices.count > 3);
        vec_each(slice, &track->slices) {
            const struct moment *peak =
                peak_between(moments, slice->index * length, (slice->index + 1) * length);
            assert_int_equal(slice->peak, peak->total);
            vec_each(change, &slice->changes) {
                assert_int_equal(live[change->stack] + change->amounts[USAGE_AT_PEAK],
                                 peak->live[change->stack]);
                live[change->stack] += change->amounts[USAGE_LIVE];
            }
        }
        assert_memory_equal(live, moments[CHANGES - 1].live, sizeof(live));
        usage_track_free(track);
    }
    free(moments);
}

struct replay {
    struct catalog *catalog;
    struct analysis *analysis;
    struct usage_history *history;
};

static void take(struct replay *replay, struct event event)
{
    usage_history_take(replay->history, &event);
    analysis_take(replay->analysis, &event);
}

static struct replay begin_light_session(void)
{
    struct replay replay = {.catalog = catalog_new()};
    replay.analysis = analysis_new(replay.catalog, silent_listener());
    replay.history = usage_history_new(replay.analysis);
    take(&replay, (struct event){.type = EVENT_SESSION, .flags = SESSION_WITHOUT_HEAP});
    return replay;
}

static void grow(struct replay *replay, uint64_t time, uint32_t pid, uint32_t stack, uint64_t bytes)
{
    take(replay, (struct event){
                     .type = EVENT_GROWTH, .time = time, .pid = pid, .stack = stack, .growth.bytes = bytes});
}

static const struct recording_usage *finish(struct replay *replay)
{
    analysis_end_session(replay->analysis);
    usage_history_finish(replay->history);
    return replay->history->recordings.items;
}

static void replay_free(struct replay *replay)
{
    usage_history_free(replay->history);
    analysis_free(replay->analysis);
    catalog_free(replay->catalog);
}

TEST(growth_that_moves_to_another_stack_makes_no_peak)
{
    struct replay replay = begin_light_session();
    grow(&replay, SECOND, 7, 1, 100);
    grow(&replay, 2 * SECOND, 7, 2, 110);
    grow(&replay, 2 * SECOND, 7, 1, 0);
    assert_int_equal(finish(&replay)->total->peak_live, 110);
    replay_free(&replay);
}

TEST(ended_workers_leave_the_total_and_only_the_largest_keep_a_track)
{
    struct replay replay = begin_light_session();
    grow(&replay, 0, 1, 1, 5);
    for (uint32_t pid = 2; pid <= 100; pid++) {
        grow(&replay, pid * SECOND, pid, 1, pid);
        take(&replay, (struct event){.type = EVENT_EXIT, .time = pid * SECOND, .pid = pid});
    }
    const struct recording_usage *recording = finish(&replay);
    assert_int_equal(recording->total->peak_live, 105);
    assert_int_equal(recording->total->live, 5);
    assert_int_equal(recording->process_count, 100);
    assert_int_equal(recording->processes.count, PROCESSES_KEPT);
    assert_int_equal(recording->processes.items[0]->track->live, 100);
    replay_free(&replay);
}

TEST(growth_is_taken_from_every_process_when_the_heap_is_traced)
{
    struct replay replay = begin_light_session();
    grow(&replay, 0, 1, 1, 30);
    grow(&replay, 0, 2, 1, 50);
    take(&replay, (struct event){.type = EVENT_HEAP_TRACING, .flags = HEAP_TRACING_BEGINS, .time = SECOND});
    const struct recording_usage *recording = finish(&replay);
    assert_int_equal(recording->total->peak_live, 80);
    assert_int_equal(recording->total->live, 0);
    vec_each(process, &recording->processes)
        assert_int_equal((*process)->track->live, 0);
    replay_free(&replay);
}
