#include <signal.h>

#include "support.h"

enum {
    THREADS = 6,
    WORD = 0x5000
};

static void send_state(struct bench *bench, uint32_t pid, struct thread_view view)
{
    struct event event = thread_view_to_event(&view);
    event.pid = pid;
    event.stack = bench_stack(bench, view.tid, view.flags & WAIT_IN_FORK ? FRAME_FORK : 0);
    bench_send(bench, event);
}

static void send_snapshot(struct bench *bench, uint32_t pid, enum snapshot_kind kind)
{
    bench_send(bench, (struct event){.type = EVENT_SNAPSHOT,
                                     .pid = pid,
                                     .snapshot.kind = kind,
                                     .snapshot.hang_timeout = SECOND});
}

/* `owners[i]` is whom thread i waits for, or THREADS if it runs. */
static size_t count_cycles(const uint32_t owners[THREADS])
{
    size_t cycles = 0;
    for (uint32_t start = 0; start < THREADS; start++) {
        uint32_t at = owners[start];
        for (int steps = 0; steps < THREADS && at > start && at < THREADS; steps++)
            at = owners[at];
        cycles += at == start;
    }
    return cycles;
}

TEST(each_cycle_is_one_deadlock_and_a_chain_is_none)
{
    for (uint64_t seed = 0, round = 0; round < 500; round++) {
        struct bench bench = bench_open(false);
        uint32_t owners[THREADS];
        for (size_t i = 0; i < THREADS; i++)
            owners[i] = (uint32_t)random_below(&seed, THREADS + 1);
        for (int snapshot = 0; snapshot < 2; snapshot++) {
            send_state(&bench, PID, (struct thread_view){.tid = PID + THREADS});
            for (uint32_t i = 0; i < THREADS; i++)
                send_state(
                    &bench, PID,
                    (struct thread_view){
                        .tid = PID + i, .wait = WAIT_MUTEX, .owner.tid = PID + owners[i], .stalled = SECOND});
            send_snapshot(&bench, PID, SNAPSHOT_FOR_HANG);
        }
        assert_int_equal(bench_count(&bench), count_cycles(owners));
        vec_each(finding, &bench.analysis->findings.in_order)
            assert_true((*finding)->kind == FINDING_DEADLOCK && (*finding)->count == 1);
        bench_close(&bench);
    }
}

TEST(a_short_timed_or_shared_wait_is_no_deadlock)
{
    const struct thread_view waits[] = {{.stalled = SECOND - 1},
                                        {.stalled = SECOND, .flags = WAIT_TIMED},
                                        {.stalled = SECOND, .flags = WAIT_OTHER_PROCESS}};
    struct bench bench = bench_open(false);
    for (size_t i = 0; i < COUNT_OF(waits); i++) {
        send_state(&bench, PID,
                   (struct thread_view){.tid = PID,
                                        .owner.tid = PID,
                                        .wait = WAIT_MUTEX,
                                        .stalled = waits[i].stalled,
                                        .flags = waits[i].flags});
        send_snapshot(&bench, PID, SNAPSHOT_FOR_HANG);
    }
    assert_int_equal(bench_count(&bench), 0);
    bench_close(&bench);
}

TEST(a_fork_gets_longer_while_other_threads_work)
{
    struct bench bench = bench_open(false);
    for (uint64_t seconds = 1; seconds <= 3; seconds++) {
        assert_int_equal(bench_count(&bench), 0);
        send_state(
            &bench, PID,
            (struct thread_view){
                .tid = PID, .wait = WAIT_CONDITION, .flags = WAIT_IN_FORK, .stalled = seconds * SECOND});
        send_state(&bench, PID, (struct thread_view){.tid = PID + 1});
        send_snapshot(&bench, PID, SNAPSHOT_FOR_HANG);
    }
    bench_only(&bench, FINDING_FORK_DEADLOCK);
    bench_close(&bench);
}

TEST(a_guard_left_running_warns_at_the_fork_and_explains_the_child)
{
    struct bench bench = bench_open(true);
    bench_send(
        &bench,
        (struct event){.type = EVENT_INIT_BEGIN, .tid = PID + 1, .init.kind = INIT_GUARD, .init.word = WORD});
    bench_send(&bench, (struct event){.type = EVENT_FORK_BEGIN, .stack = bench_stack(&bench, 9, 0)});
    send_state(&bench, PID, (struct thread_view){.tid = PID});
    send_state(&bench, PID, (struct thread_view){.tid = PID + 1});
    send_snapshot(&bench, PID, SNAPSHOT_AT_FORK);
    bench_only(&bench, FINDING_FORK_IN_INIT);

    bench_send(&bench, (struct event){.type = EVENT_FORK, .fork.child = CHILD, .flags = FORK_THREADED});
    send_state(&bench, CHILD,
               (struct thread_view){.tid = CHILD, .wait = WAIT_GUARD, .address = WORD, .stalled = SECOND});
    send_snapshot(&bench, CHILD, SNAPSHOT_FOR_HANG);
    assert_int_equal(bench_count(&bench), 2);
    const struct finding *hang = bench.analysis->findings.in_order.items[1];
    assert_int_equal(hang->kind, FINDING_FORK_DEADLOCK);
    assert_int_equal(hang->stacks[STACK_OWNER].stack, bench_stack(&bench, PID + 1, 0));
    bench_close(&bench);
}

TEST(cuda_is_fresh_again_after_exec)
{
    struct bench bench = bench_open(true);
    bench_send(&bench, (struct event){.type = EVENT_CUDA_CALL});
    for (int execs = 1; execs >= 0; execs--) {
        bench_send(&bench, (struct event){.type = EVENT_FORK, .fork.child = CHILD});
        if (execs)
            bench_send(&bench, (struct event){.type = EVENT_EXEC, .pid = CHILD});
        bench_send(&bench, (struct event){.type = EVENT_CUDA_CALL, .pid = CHILD});
        assert_int_equal(bench_count(&bench), !execs);
    }
    bench_close(&bench);
}

TEST(a_wait_that_a_signal_handler_could_end_is_only_a_possible_hang)
{
    const struct {
        enum wait_kind holders_wait;
        uint16_t flags;
        enum finding_kind kind;
    } cases[] = {{WAIT_SEMAPHORE, SNAPSHOT_HAS_SIGNAL_HANDLERS, FINDING_POSSIBLE_HANG},
                 {WAIT_FUTEX, SNAPSHOT_HAS_SIGNAL_HANDLERS, FINDING_POSSIBLE_HANG},
                 {WAIT_SEMAPHORE, 0, FINDING_POSSIBLE_HANG},
                 {WAIT_FUTEX, 0, FINDING_DEADLOCK},
                 {WAIT_CONDITION, SNAPSHOT_HAS_SIGNAL_HANDLERS, FINDING_DEADLOCK}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct bench bench = bench_open(false);
        for (int snapshot = 0; snapshot < 2; snapshot++) {
            send_state(&bench, PID,
                       (struct thread_view){.tid = PID, .wait = cases[i].holders_wait, .stalled = SECOND});
            send_state(&bench, PID,
                       (struct thread_view){
                           .tid = PID + 1, .wait = WAIT_MUTEX, .owner.tid = PID, .stalled = SECOND});
            bench_send(&bench, (struct event){.type = EVENT_SNAPSHOT,
                                              .flags = cases[i].flags,
                                              .snapshot.hang_timeout = SECOND});
        }
        assert_int_equal(bench_only(&bench, cases[i].kind)->count, 1);
        bench_close(&bench);
    }
}

/* Anything but one pass over the threads would not end. */
TEST(a_long_chain_into_a_cycle_is_one_deadlock)
{
    enum {
        MANY = 100000
    };
    struct bench bench = bench_open(false);
    for (uint32_t i = 0; i < MANY; i++)
        send_state(&bench, PID,
                   (struct thread_view){.tid = PID + i,
                                        .wait = WAIT_MUTEX,
                                        .owner.tid = PID + (i + 1 < MANY ? i + 1 : i - 1),
                                        .stalled = SECOND});
    send_snapshot(&bench, PID, SNAPSHOT_FOR_HANG);
    assert_int_equal(bench_only(&bench, FINDING_DEADLOCK)->blocked.count, MANY);
    bench_close(&bench);
}

TEST(a_fork_keeps_one_snapshot_and_its_children_share_it)
{
    struct bench bench = bench_open(true);
    bench_send(&bench, (struct event){.type = EVENT_INIT_BEGIN, .tid = PID + 1, .init.word = WORD});
    bench_send(&bench, (struct event){.type = EVENT_FORK_BEGIN});
    for (uint32_t i = 0; i < 100; i++) {
        send_state(&bench, PID, (struct thread_view){.tid = PID + 1});
        send_snapshot(&bench, PID, SNAPSHOT_AT_FORK);
        bench_send(&bench,
                   (struct event){.type = EVENT_FORK, .fork.child = CHILD + i, .flags = FORK_THREADED});
    }
    const struct fork_state *fork = model_find_process(bench.analysis->model, CHILD + 99)->birth_fork;
    assert_true(fork->initializers.count == 1 && fork->left_behind.count == 1);
    assert_ptr_equal(fork, model_find_process(bench.analysis->model, CHILD)->birth_fork);
    bench_close(&bench);
}

/* A shell has lost one child, and waits in this way for a process of which the model has not heard. */
static size_t count_findings_after_lost_child(enum wait_kind wait, uint16_t flags)
{
    struct bench bench = bench_open(false);
    bench_send(&bench, (struct event){.type = EVENT_FORK, .fork.child = CHILD});
    bench_send(&bench, (struct event){.type = EVENT_EXIT, .pid = CHILD, .exit.status = SIGALRM});
    bench.time = SECOND;
    send_state(&bench, PID,
               (struct thread_view){.tid = PID, .wait = wait, .flags = flags, .stalled = SECOND});
    if (flags & WAIT_LINKS_COMPLETE)
        bench_send(&bench, (struct event){.type = EVENT_WAIT_LINK, .link.to.pid = CHILD + 1});
    send_snapshot(&bench, PID, SNAPSHOT_OF_FAMILY);
    bench_send(&bench, (struct event){.type = EVENT_FAMILY, .snapshot.hang_timeout = SECOND});
    size_t count = bench_count(&bench);
    bench_close(&bench);
    return count;
}

TEST(a_wait_for_a_process_that_is_not_blocked_is_no_wait_for_a_lost_worker)
{
    assert_int_equal(count_findings_after_lost_child(WAIT_CHILD, WAIT_LINKS_COMPLETE), 0);
    assert_int_equal(count_findings_after_lost_child(WAIT_PIPE, WAIT_LINKS_COMPLETE), 0);
    assert_int_equal(count_findings_after_lost_child(WAIT_SEMAPHORE, 0), 1);
}
