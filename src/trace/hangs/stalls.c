#include "trace/hangs/stalls.h"

#include "base/clock.h"

#define SAMPLES_PER_TIMEOUT 4
#define SHORTEST_INTERVAL (10 * MILLISECOND)
/* A wait loop also calls out, so not every sample lands by its spin-wait instruction. */
#define SPIN_MISSES_ALLOWED 3
/* The most patient detector waits for so many timeouts before it reports a fork. */
#define FORK_TIMEOUTS 3
/* Of the time between two samples of a forking thread that has run, at most so many intervals count. */
#define INTERVALS_COUNTED 2

struct thread_history {
    uint64_t sampled_at;
    uint64_t switches, children_mark; /* at that time */
    bool is_in_latest_sample;

    uint64_t asleep_since;

    bool is_polling;
    uint64_t polling_since, polling_sp;

    bool is_spinning;
    uint8_t spin_misses; /* in a row */
    uint64_t spinning_since;

    bool is_in_fork;
    bool is_fork_probed; /* so we will hear when it ends. Otherwise only its stack shows that. */
    uint64_t in_fork_since;
};

uint64_t stalls_interval(uint64_t timeout, uint64_t longest)
{
    uint64_t interval = MIN(timeout / SAMPLES_PER_TIMEOUT, longest);
    return MAX(interval, SHORTEST_INTERVAL);
}

/* Adds an entry for the thread if it is new. */
static struct thread_history *history_of(struct stalls *stalls, uint32_t tid, uint64_t now)
{
    struct map_entry *entry = map_put(&stalls->threads, tid);
    if (!entry->pointer) {
        struct thread_history *thread = must_alloc(sizeof(*thread));
        thread->asleep_since = now;
        entry->pointer = thread;
    }
    return entry->pointer;
}

void stalls_enter_fork(struct stalls *stalls, uint32_t tid, uint64_t now)
{
    struct thread_history *thread = history_of(stalls, tid, now);
    thread->is_in_fork = true;
    thread->is_fork_probed = true;
    thread->in_fork_since = now;
    thread->sampled_at = now;
}

void stalls_leave_fork(struct stalls *stalls, uint32_t tid)
{
    struct thread_history *thread = map_get_pointer(&stalls->threads, tid);
    if (!thread)
        return;
    thread->is_in_fork = false;
    thread->is_fork_probed = false;
}

static void update_time_in_fork(struct thread_history *thread, const struct stall_rules *rules,
                                const struct thread_sample *sample, uint64_t now)
{
    /* While the tracer was stopped or behind, a thread that has run may have been paused and waiting for
     * it. */
    bool has_run = thread->asleep_since > thread->sampled_at;
    if (thread->is_fork_probed && has_run) {
        uint64_t unseen = now - MAX(thread->sampled_at, thread->in_fork_since);
        uint64_t counted = MIN(unseen, INTERVALS_COUNTED * rules->interval);
        thread->in_fork_since += unseen - counted;
    }
    /* Copying a large process takes time, and a process that forks all day is often found inside a fork. */
    bool is_in_later_fork = !thread->is_fork_probed && sample->children_mark != thread->children_mark;
    if (sample->is_stopped || sample->is_cloning || is_in_later_fork)
        thread->in_fork_since = now;
}

static void update_polling(struct thread_history *thread, const struct thread_sample *sample, uint64_t now)
{
    bool is_running = sample->wait == WAIT_NOTHING;
    bool is_in_timed_sleep = sample->wait == WAIT_SLEEP || (sample->wait == WAIT_FUTEX && sample->is_timed);
    bool has_woken = sample->switches != thread->switches;
    bool is_at_same_depth = sample->sp == thread->polling_sp;
    if (is_at_same_depth && (is_running || (is_in_timed_sleep && has_woken))) {
        thread->is_polling = true;
        return;
    }
    /* A poller is awake, and a little higher up its stack, for a moment in each round. So a thread that is
     * running somewhere else may still be one. */
    if (!is_running)
        thread->is_polling = false;
    if (!is_running || !thread->polling_since)
        thread->polling_since = now;
    if (!thread->is_polling)
        thread->polling_sp = sample->sp;
}

static void update_spinning(struct thread_history *thread, enum spin_evidence evidence, uint64_t now)
{
    switch (evidence) {
    case SPIN_SEEN:
        if (!thread->is_spinning)
            thread->spinning_since = now;
        thread->is_spinning = true;
        thread->spin_misses = 0;
        break;
    case SPIN_NOT_SEEN:
        thread->spin_misses++;
        if (thread->spin_misses > SPIN_MISSES_ALLOWED)
            thread->is_spinning = false;
        break;
    case SPIN_RULED_OUT:
        thread->is_spinning = false;
        break;
    }
}

static void update_thread(struct thread_history *thread, const struct stall_rules *rules,
                          const struct thread_sample *sample, uint64_t now)
{
    assert(now >= thread->sampled_at);
    if (!sample->is_asleep || sample->is_stopped || sample->switches != thread->switches)
        thread->asleep_since = now;
    update_time_in_fork(thread, rules, sample, now);
    if (rules->notices_polling)
        update_polling(thread, sample, now);
    update_spinning(thread, sample->spin, now);
    thread->sampled_at = now;
    thread->switches = sample->switches;
    thread->children_mark = sample->children_mark;
    thread->is_in_latest_sample = true;
}

static void forget_ended_threads(struct stalls *stalls)
{
    u64_vec ended = {0};
    map_each(entry, &stalls->threads) {
        struct thread_history *thread = entry->pointer;
        if (!thread->is_in_latest_sample)
            vec_push(&ended, entry->key);
        thread->is_in_latest_sample = false;
    }
    vec_each(tid, &ended) {
        free(map_get_pointer(&stalls->threads, *tid));
        map_remove(&stalls->threads, *tid);
    }
    vec_free(&ended);
}

/* Returns the thread's part of the signature, which is 0 unless it has stalled. */
static uint64_t thread_signature(const struct thread_history *thread, const struct thread_sample *sample,
                                 uint64_t timeout, uint64_t now)
{
    uint64_t signature = 0;
    bool waits_for_good = sample->wait == WAIT_FUTEX && !sample->is_timed;
    if (waits_for_good && now - thread->asleep_since >= timeout)
        signature += hash_combine(sample->tid, thread->asleep_since);
    if (thread->is_polling && now - thread->polling_since >= timeout)
        signature += hash_combine(sample->tid, thread->polling_sp);
    if (thread->is_spinning && now - thread->spinning_since >= timeout)
        signature += hash_combine(sample->tid, thread->spinning_since);
    /* A fork is news again after each timeout, for as long as a detector may be waiting. */
    uint64_t timeouts_in_fork = (now - thread->in_fork_since) / timeout;
    if (thread->is_in_fork && timeouts_in_fork > 0)
        signature += hash_combine(thread->in_fork_since, MIN(timeouts_in_fork, FORK_TIMEOUTS));
    return signature;
}

/* Returns the GIL's part of the signature. It is news after each timeout, as a fork is. */
static uint64_t update_gil(struct stalls *stalls, const struct process_sample *process, uint64_t timeout)
{
    const struct gil_sample *gil = &process->gil;
    bool is_same_hold =
        gil->address && gil->address == stalls->gil.address && gil->switches == stalls->gil.switches;
    uint64_t elapsed = process->time - stalls->sampled_at;
    uint64_t excused = gil->excused - MIN(gil->excused, stalls->gil.excused);
    stalls->gil_held = is_same_hold ? stalls->gil_held + elapsed - MIN(excused, elapsed) : 0;
    stalls->may_gil_stay_held = is_same_hold || (gil->address && !stalls->gil.address);
    stalls->gil = *gil;
    stalls->sampled_at = process->time;
    uint64_t timeouts = stalls->gil_held / timeout;
    return timeouts ? hash_combine(gil->switches, MIN(timeouts, FORK_TIMEOUTS)) : 0;
}

/* Whether it has slept for the whole timeout, in a way that neither time nor a signal is meant to end. */
static bool is_blocked(const struct thread_history *thread, const struct thread_sample *sample,
                       uint64_t timeout, uint64_t now)
{
    bool ends_by_itself = sample->is_timed || sample->wait == WAIT_SLEEP || sample->wait == WAIT_SIGNAL;
    return !ends_by_itself && now - thread->asleep_since >= timeout;
}

/* If every thread is blocked, only another process can be the way out. If helper threads go on, a thread may
 * still wait for one: on a shared futex, or as the main thread of a Python pool or of a killed child's
 * parent. */
static uint64_t family_signature(const struct stalls *stalls, const struct process_sample *process,
                                 uint64_t timeout)
{
    bool may_wait_for_workers = process->runs_python || process->has_lost_child;
    bool are_all_blocked = true;
    uint64_t of_all = 0;
    uint64_t of_likely_waiters = 0;
    vec_each(sample, &process->threads) {
        const struct thread_history *thread = map_get_pointer(&stalls->threads, sample->tid);
        assert(thread);
        if (!is_blocked(thread, sample, timeout, process->time)) {
            are_all_blocked = false;
            continue;
        }
        uint64_t signature = hash_combine(sample->tid, thread->asleep_since);
        of_all += signature;
        if (sample->has_shared_futex || (sample->is_main && may_wait_for_workers))
            of_likely_waiters += signature;
    }
    return are_all_blocked ? of_all : of_likely_waiters;
}

enum snapshot_need stalls_update(struct stalls *stalls, const struct stall_rules *rules,
                                 const struct process_sample *process)
{
    uint64_t now = process->time;
    uint64_t timeout = MAX(rules->timeout, 1);
    uint64_t signature = update_gil(stalls, process, timeout);
    bool is_first_look = process->was_found_running && !stalls->has_had_sample;
    bool needs_stacks = is_first_look || (rules->follows_suspects && stalls->is_suspect);
    vec_each(sample, &process->threads) {
        struct thread_history *thread = history_of(stalls, sample->tid, now);
        update_thread(thread, rules, sample, now);
        signature += thread_signature(thread, sample, timeout, now);
        if (thread->is_in_fork && !thread->is_fork_probed)
            needs_stacks = true;
    }
    forget_ended_threads(stalls);
    /* A sample cannot show that a thread has begun to wait for the GIL. So each timeout is news. */
    if (signature && stalls->is_suspect && process->runs_python)
        signature += now / timeout;

    bool has_news = signature && signature != stalls->signature;
    stalls->signature = signature;
    stalls->family_signature = family_signature(stalls, process, rules->timeout);
    stalls->has_had_sample = true;
    if (!signature && !needs_stacks)
        stalls->is_suspect = false;
    if (has_news)
        return SNAPSHOT_TO_REPORT;
    return needs_stacks ? SNAPSHOT_TO_LEARN : SNAPSHOT_NOT_NEEDED;
}

void stalls_describe_thread(struct stalls *stalls, struct thread_view *view, bool is_asleep,
                            uint64_t switches, uint64_t now)
{
    struct thread_history *thread = history_of(stalls, view->tid, now);
    /* It may have run since its last sample. */
    if (!is_asleep || switches != thread->switches)
        thread->asleep_since = now;

    bool is_in_fork = view->flags & WAIT_IN_FORK;
    if (!thread->is_fork_probed && thread->is_in_fork != is_in_fork) {
        thread->is_in_fork = is_in_fork;
        /* If it is blocked there, it has been in the fork for at least as long as it has slept. */
        thread->in_fork_since = wait_traits_of(view->wait)->needs_waking ? thread->asleep_since : now;
    }
    if (thread->is_spinning)
        view->wait = WAIT_SPIN;

    if (is_in_fork)
        view->stalled = now - thread->in_fork_since;
    else if (thread->is_spinning)
        view->stalled = now - thread->spinning_since;
    else
        view->stalled = now - thread->asleep_since;
}

void stalls_note_snapshot(struct stalls *stalls, bool may_be_hang, uint64_t now)
{
    if (!stalls->is_suspect)
        stalls->suspect_since = now;
    stalls->is_suspect = may_be_hang;
}

bool stalls_may_become_hang(const struct stalls *stalls, const struct stall_rules *rules, uint64_t now)
{
    uint64_t longest_wait = (FORK_TIMEOUTS + 1) * rules->timeout + SECOND;
    return stalls->is_suspect && now - stalls->suspect_since < longest_wait;
}

bool stalls_may_starve_of_gil(const struct stalls *stalls, const struct stall_rules *rules)
{
    return stalls->may_gil_stay_held && stalls->gil_held <= FORK_TIMEOUTS * rules->timeout;
}

void stalls_free(struct stalls *stalls)
{
    map_free_with_values(&stalls->threads);
}
