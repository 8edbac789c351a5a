#include "base/clock.h"
#include "support.h"
#include "trace/hangs/stalls.h"

#define TIMEOUT (4 * SECOND)
#define INTERVAL SECOND
#define ROUNDS_IN_TIMEOUT 4

enum {
    MAIN = 100,
    HELPER = 101,
    STACK = 0x7000
};

/* One process with up to two threads, which a test changes between rounds. */
struct watched {
    struct stalls stalls;
    struct stall_rules rules;
    struct process_sample process;
    struct thread_sample threads[2];
};

static struct thread_sample blocked(uint32_t tid)
{
    return (struct thread_sample){
        .tid = tid, .is_main = tid == MAIN, .is_asleep = true, .wait = WAIT_FUTEX, .sp = STACK};
}

static struct thread_sample running(uint32_t tid)
{
    return (struct thread_sample){.tid = tid, .is_main = tid == MAIN, .wait = WAIT_NOTHING, .sp = STACK};
}

static void watch(struct watched *watched, struct thread_sample main_thread)
{
    *watched =
        (struct watched){.rules = {.timeout = TIMEOUT, .interval = INTERVAL}, .threads = {main_thread}};
    watched->process.threads = (thread_sample_vec){.items = watched->threads, .count = 1};
}

static void add_helper(struct watched *watched, struct thread_sample helper)
{
    watched->threads[1] = helper;
    watched->process.threads.count = 2;
}

static enum snapshot_need round_after(struct watched *watched, uint64_t time)
{
    watched->process.time += time;
    return stalls_update(&watched->stalls, &watched->rules, &watched->process);
}

static enum snapshot_need next_round(struct watched *watched)
{
    return round_after(watched, INTERVAL);
}

/* Returns the number of the first round with news, counted from 1, or 0 if ten timeouts pass without any.
 * With `wakes`, the main thread has been woken before each round. */
static int first_report(struct watched *watched, bool wakes)
{
    for (int round = 1; round <= 10 * ROUNDS_IN_TIMEOUT; round++) {
        watched->threads[0].switches += wakes;
        if (next_round(watched) == SNAPSHOT_TO_REPORT)
            return round;
    }
    return 0;
}

static struct thread_view describe_main(struct watched *watched, uint16_t flags)
{
    const struct thread_sample *thread = &watched->threads[0];
    struct thread_view view = {.tid = MAIN, .wait = thread->wait, .flags = flags};
    stalls_describe_thread(&watched->stalls, &view, thread->is_asleep, thread->switches,
                           watched->process.time);
    return view;
}

TEST(the_interval_is_a_quarter_of_the_timeout_within_limits)
{
    assert_int_equal(stalls_interval(SECOND, SECOND), 250 * MILLISECOND);
    assert_int_equal(stalls_interval(60 * SECOND, SECOND), SECOND);
    assert_int_equal(stalls_interval(0, SECOND), 10 * MILLISECOND);
}

TEST(a_blocked_thread_is_news_once_at_the_timeout)
{
    struct watched watched;
    watch(&watched, blocked(MAIN));
    assert_int_equal(next_round(&watched), SNAPSHOT_NOT_NEEDED);
    assert_int_equal(round_after(&watched, TIMEOUT - 1), SNAPSHOT_NOT_NEEDED);
    assert_int_equal(round_after(&watched, 1), SNAPSHOT_TO_REPORT);
    assert_int_equal(describe_main(&watched, 0).stalled, TIMEOUT);
    assert_int_equal(first_report(&watched, false), 0);

    add_helper(&watched, blocked(HELPER));
    assert_int_equal(first_report(&watched, false), 1 + ROUNDS_IN_TIMEOUT);
    stalls_free(&watched.stalls);
}

TEST(a_thread_that_wakes_is_timed_or_is_stopped_has_not_stalled)
{
    struct watched watched;
    watch(&watched, blocked(MAIN));
    assert_int_equal(first_report(&watched, true), 0);
    watched.threads[0].is_stopped = true;
    assert_int_equal(first_report(&watched, false), 0);
    watched.threads[0].is_stopped = false;
    watched.threads[0].is_timed = true;
    assert_int_equal(first_report(&watched, false), 0);
    stalls_free(&watched.stalls);
}

TEST(a_wakeup_just_before_the_snapshot_ends_the_stall)
{
    struct watched watched;
    watch(&watched, blocked(MAIN));
    assert_int_not_equal(first_report(&watched, false), 0);
    watched.threads[0].switches++;
    assert_int_equal(describe_main(&watched, 0).stalled, 0);
    stalls_free(&watched.stalls);
}

TEST(a_reused_thread_id_starts_with_no_history)
{
    struct watched watched;
    watch(&watched, running(MAIN));
    add_helper(&watched, blocked(HELPER));
    next_round(&watched);
    watched.process.threads.count = 1;
    round_after(&watched, TIMEOUT);
    add_helper(&watched, blocked(HELPER));
    assert_int_equal(first_report(&watched, false), 1 + ROUNDS_IN_TIMEOUT);
    stalls_free(&watched.stalls);
}

TEST(a_process_that_was_found_running_gets_one_look)
{
    struct watched watched;
    watch(&watched, running(MAIN));
    watched.process.was_found_running = true;
    assert_int_equal(next_round(&watched), SNAPSHOT_TO_LEARN);
    assert_int_equal(next_round(&watched), SNAPSHOT_NOT_NEEDED);
    stalls_free(&watched.stalls);
}

TEST(polling_counts_only_if_asked_for_and_at_one_depth)
{
    struct watched watched;
    watch(&watched, blocked(MAIN));
    watched.threads[0].wait = WAIT_SLEEP;
    assert_int_equal(first_report(&watched, true), 0);
    watched.rules.notices_polling = true;
    for (int round = 0; round < 3 * ROUNDS_IN_TIMEOUT; round++) {
        watched.threads[0].sp += 16;
        watched.threads[0].switches++;
        assert_int_equal(next_round(&watched), SNAPSHOT_NOT_NEEDED);
    }
    assert_int_equal(first_report(&watched, true), ROUNDS_IN_TIMEOUT);

    /* Finding it awake and higher up does not start the count anew. */
    struct thread_sample asleep = watched.threads[0];
    watched.threads[0] = running(MAIN);
    assert_int_equal(next_round(&watched), SNAPSHOT_NOT_NEEDED);
    watched.threads[0] = asleep;
    assert_int_equal(first_report(&watched, true), 0);
    stalls_free(&watched.stalls);
}

TEST(a_spin_survives_three_misses_but_not_four)
{
    for (int misses = 3; misses <= 4; misses++) {
        struct watched watched;
        watch(&watched, running(MAIN));
        watched.threads[0].spin = SPIN_SEEN;
        next_round(&watched);
        watched.threads[0].spin = SPIN_NOT_SEEN;
        for (int miss = 0; miss < misses; miss++)
            assert_int_equal(next_round(&watched), SNAPSHOT_NOT_NEEDED);
        watched.threads[0].spin = SPIN_SEEN;
        assert_int_equal(first_report(&watched, false), misses == 3 ? 1 : 1 + ROUNDS_IN_TIMEOUT);
        assert_int_equal(describe_main(&watched, 0).wait, WAIT_SPIN);
        stalls_free(&watched.stalls);
    }
}

TEST(a_fork_is_news_at_each_of_three_timeouts_though_its_thread_runs)
{
    struct watched watched;
    watch(&watched, running(MAIN));
    stalls_enter_fork(&watched.stalls, MAIN, 0);
    for (int timeouts = 1; timeouts <= 3; timeouts++) {
        assert_int_equal(first_report(&watched, true), ROUNDS_IN_TIMEOUT);
        assert_int_equal(describe_main(&watched, WAIT_IN_FORK).stalled, timeouts * TIMEOUT);
    }
    assert_int_equal(first_report(&watched, true), 0);
    stalls_free(&watched.stalls);
}

TEST(a_fork_that_has_ended_or_is_copying_has_not_stalled)
{
    struct watched watched;
    watch(&watched, running(MAIN));
    stalls_enter_fork(&watched.stalls, MAIN, 0);
    watched.threads[0].is_cloning = true;
    assert_int_equal(first_report(&watched, false), 0);
    watched.threads[0].is_cloning = false;
    stalls_leave_fork(&watched.stalls, MAIN);
    assert_int_equal(first_report(&watched, false), 0);
    stalls_free(&watched.stalls);
}

TEST(time_in_which_the_tracer_was_away_does_not_count_against_a_fork)
{
    struct watched watched;
    watch(&watched, running(MAIN));
    stalls_enter_fork(&watched.stalls, MAIN, 0);
    assert_int_equal(round_after(&watched, 100 * TIMEOUT), SNAPSHOT_NOT_NEEDED);
    assert_int_equal(describe_main(&watched, WAIT_IN_FORK).stalled, 2 * INTERVAL);
    stalls_free(&watched.stalls);
}

TEST(a_fork_that_only_a_stack_has_shown_is_watched_by_stacks)
{
    struct watched watched;
    watch(&watched, running(MAIN));
    next_round(&watched);
    describe_main(&watched, WAIT_IN_FORK);
    /* A process that keeps making children is in another fork each time. */
    for (int round = 0; round < 3 * ROUNDS_IN_TIMEOUT; round++) {
        watched.threads[0].children_mark++;
        assert_int_equal(next_round(&watched), SNAPSHOT_TO_LEARN);
    }
    assert_int_equal(first_report(&watched, false), ROUNDS_IN_TIMEOUT);
    describe_main(&watched, 0);
    assert_int_equal(next_round(&watched), SNAPSHOT_NOT_NEEDED);
    stalls_free(&watched.stalls);
}

TEST(a_suspect_is_cleared_when_it_moves_and_is_not_awaited_for_ever)
{
    struct watched watched;
    watch(&watched, blocked(MAIN));
    first_report(&watched, false);
    uint64_t since = watched.process.time;
    stalls_note_snapshot(&watched.stalls, true, since);
    assert_int_equal(next_round(&watched), SNAPSHOT_NOT_NEEDED);
    assert_true(stalls_may_become_hang(&watched.stalls, &watched.rules, since + 4 * TIMEOUT));
    assert_false(stalls_may_become_hang(&watched.stalls, &watched.rules, since + 4 * TIMEOUT + SECOND));

    watched.rules.follows_suspects = true;
    assert_int_equal(next_round(&watched), SNAPSHOT_TO_LEARN);
    watched.rules.follows_suspects = false;
    watched.threads[0].switches++;
    next_round(&watched);
    assert_false(stalls_may_become_hang(&watched.stalls, &watched.rules, watched.process.time));
    stalls_free(&watched.stalls);
}

TEST(a_python_suspect_is_news_again_after_each_timeout)
{
    struct watched watched;
    watch(&watched, blocked(MAIN));
    watched.process.runs_python = true;
    first_report(&watched, false);
    stalls_note_snapshot(&watched.stalls, true, watched.process.time);
    first_report(&watched, false);
    first_report(&watched, false);
    assert_int_equal(first_report(&watched, false), ROUNDS_IN_TIMEOUT);
    stalls_free(&watched.stalls);
}

static bool may_wait_for_other_process(struct watched *watched)
{
    next_round(watched);
    round_after(watched, TIMEOUT);
    return watched->stalls.family_signature != 0;
}

TEST(a_process_with_a_live_helper_waits_for_another_only_with_a_reason)
{
    struct watched watched;
    watch(&watched, blocked(MAIN));
    watched.threads[0].wait = WAIT_SIGNAL;
    assert_false(may_wait_for_other_process(&watched));
    watched.threads[0].wait = WAIT_IO;
    assert_true(may_wait_for_other_process(&watched));
    add_helper(&watched, running(HELPER));
    assert_false(may_wait_for_other_process(&watched));

    bool *reasons[] = {&watched.process.runs_python, &watched.process.has_lost_child,
                       &watched.threads[0].has_shared_futex};
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        *reasons[i] = true;
        assert_true(may_wait_for_other_process(&watched));
        *reasons[i] = false;
    }
    stalls_free(&watched.stalls);
}

TEST(a_gil_that_never_changes_hands_is_news_after_the_timeout)
{
    struct watched watched;
    watch(&watched, running(MAIN));
    watched.process.gil = (struct gil_sample){.address = STACK, .switches = 1, .holder = MAIN};
    assert_int_equal(first_report(&watched, false), 1 + ROUNDS_IN_TIMEOUT);
    assert_true(stalls_may_starve_of_gil(&watched.stalls, &watched.rules));

    watched.process.gil.switches++;
    assert_int_equal(next_round(&watched), SNAPSHOT_NOT_NEEDED);
    assert_false(stalls_may_starve_of_gil(&watched.stalls, &watched.rules));

    /* The holder gets no processor, or spends its time in our probes. */
    for (int round = 0; round < 3 * ROUNDS_IN_TIMEOUT; round++) {
        watched.process.gil.excused += INTERVAL;
        assert_int_equal(next_round(&watched), SNAPSHOT_NOT_NEEDED);
    }
    stalls_free(&watched.stalls);
}
