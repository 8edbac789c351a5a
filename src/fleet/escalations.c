#include "fleet/escalations.h"

#include <assert.h>
#include <inttypes.h>

#include "base/log.h"
#include "fleet/opt_out.h"
#include "output/rerun.h"
#include "trace/sentinel.h"

/* A worker's recording lies in memory. */
#define RECORD_LIMIT "32M"
/* So long the worker that was the spare has the processor to itself, to attach. */
#define SPARE_REPLACEMENT_DELAY SECOND
/* So that a spare that cannot start is not tried in a tight loop. */
#define SPARE_RETRY_INTERVAL (5 * SECOND)

/* Those that are in use. */
#define each_escalation(escalation, escalations)                                                             \
    for (__typeof__((escalations)->all[0]) *escalation = (escalations)->all;                                 \
         escalation < (escalations)->all + MAX_ESCALATIONS; escalation++)                                    \
        if (escalation->slot)

static const struct escalation_limits *limits_of(const struct escalations *escalations)
{
    return &escalations->publisher->settings->escalation;
}

void escalations_free(struct escalations *escalations)
{
    assert(!escalations->spare_worker.pid && !escalations->stopping_workers.count);
    escalation_policy_free(&escalations->policy);
    vec_free(&escalations->stopping_workers);
}

void escalations_use_sentinel(struct escalations *escalations, struct tracer *sentinel)
{
    escalations->sentinel = sentinel;
    each_escalation(escalation, escalations)
        tracer_await_program(sentinel, escalation->program.identity, /*is_awaited=*/true);
}

static void start_worker(const struct escalations *escalations, struct worker *worker,
                         const string_vec *guard)
{
    string_vec arguments = {0};
    vec_push(&arguments, must_copy("--take-commands"));
    vec_push(&arguments, must_copy("--record-limit=" RECORD_LIMIT));
    vec_each(word, guard)
        vec_push(&arguments, must_copy(*word));
    worker_start(worker, arguments, escalations->publisher->settings->suppressions);
}

/* Moves the worker, if there is one, to those that a later step reaps. */
static void stop_worker(struct escalations *escalations, struct worker *worker)
{
    if (!worker->pid)
        return;
    worker_ask_to_stop(worker);
    vec_push(&escalations->stopping_workers, *worker);
    *worker = (struct worker){0};
}

/* Takes the last findings and the summary of a worker that has ended, and frees it. */
static void reap_worker(struct escalations *escalations, struct worker *worker)
{
    publisher_take_from_worker(escalations->publisher, worker);
    metrics_add_summary(escalations->publisher->metrics, worker->summary);
    worker_free(worker);
}

/* Gives the escalation a worker with its present guard. The spare will do if there is no guard. */
static void assign_worker(struct escalations *escalations, struct escalation *escalation)
{
    assert(!escalation->worker.pid);
    const string_vec *guard = &escalation->slot->guard;
    if (escalations->spare_worker.pid && !guard->count) {
        escalation->worker = escalations->spare_worker;
        escalations->spare_worker = (struct worker){0};
        escalations->next_spare_at = clock_now() + SPARE_REPLACEMENT_DELAY;
    } else {
        start_worker(escalations, &escalation->worker, guard);
    }
    vec_each(path, &escalation->program.expected_files)
        worker_send_command(&escalation->worker, WORKER_EXPECT "%s", *path);
}

bool escalations_note_crash(struct escalations *escalations, struct program *program)
{
    if (!program->identity)
        return false;
    struct escalation_slot *slot = escalation_policy_find(&escalations->policy, program->key);
    if (slot)
        return escalation_wants_instance(slot, limits_of(escalations));
    if (program->opts_out || escalations->is_stopping)
        return false;
    slot = escalation_policy_begin(&escalations->policy, limits_of(escalations), program->key, clock_now());
    if (!slot)
        return false;

    struct escalation *escalation = &escalations->all[slot - escalations->policy.slots];
    assert(!escalation->slot);
    *escalation = (struct escalation){.slot = slot, .program = *program};
    *program = (struct program){0};
    escalations->publisher->metrics->escalated++;
    escalations->publisher->metrics->escalations++;
    tracer_await_program(escalations->sentinel, escalation->program.identity, /*is_awaited=*/true);
    assign_worker(escalations, escalation);
    return true;
}

/* Several scripts can have one interpreter. */
static bool is_file_escalated(const struct escalations *escalations, uint64_t identity)
{
    each_escalation(escalation, escalations)
        if (escalation->program.identity == identity)
            return true;
    return false;
}

static void end_escalation(struct escalations *escalations, struct escalation *escalation, const char *reason)
{
    uint32_t traced = escalation_instance_count(escalation->slot);
    log_note("the full tracing of %s has ended, because %s; %u instance%s traced, and %" PRIu64
             " ended before the probes were set",
             escalation->program.name, reason, traced, traced == 1 ? " was" : "s were",
             escalation->slot->progress.missed);
    uint64_t identity = escalation->program.identity;
    stop_worker(escalations, &escalation->worker);
    stop_worker(escalations, &escalation->unguarded_worker);
    program_free(&escalation->program);
    escalation_policy_end(&escalations->policy, escalation->slot, clock_now());
    escalation->slot = NULL;
    escalations->publisher->metrics->escalated--;
    tracer_await_program(escalations->sentinel, identity, is_file_escalated(escalations, identity));
}

void escalations_note_start(struct escalations *escalations, uint32_t pid, uint64_t identity)
{
    const struct filter *filter = &escalations->publisher->settings->filter;
    each_escalation(escalation, escalations) {
        if (!escalation_wants_instance(escalation->slot, limits_of(escalations)) ||
            !program_has_instance(&escalation->program, pid, identity))
            continue;
        bool may_trace = filter_accepts(filter, pid) && !process_opts_out(pid);
        if (may_trace && worker_send_command(&escalation->worker, WORKER_TRACE "%u", pid))
            escalation->slot->instances_sent++;
    }
}

void escalations_request_reports(struct escalations *escalations)
{
    each_escalation(escalation, escalations) {
        if (!escalation_instance_count(escalation->slot))
            continue;
        worker_send_command(&escalation->worker, WORKER_REPORT);
        worker_send_command(&escalation->unguarded_worker, WORKER_REPORT);
    }
}

uint64_t escalations_reported_until(const struct escalations *escalations)
{
    uint64_t until = UINT64_MAX;
    each_escalation(escalation, escalations) {
        if (!escalation_instance_count(escalation->slot))
            continue;
        until = MIN(until, worker_unanswered_since(&escalation->worker));
        until = MIN(until, worker_unanswered_since(&escalation->unguarded_worker));
    }
    /* One that is stopping answers no more commands, so only its end shows that it has reported all. */
    vec_each(worker, &escalations->stopping_workers)
        if (worker_is_busy(worker))
            until = MIN(until, worker->started_at);
    return until;
}

/* The options for the first guard that one of the worker's unpublished findings suggests. Empty if
 * none does. */
static string_vec find_suggested_guard(const struct worker *worker)
{
    string_vec guard = {0};
    vec_each(finding, &worker->findings) {
        struct rerun rerun = rerun_of_json(*finding);
        if (!guard.count)
            rerun_append_arguments(&rerun, &guard);
        rerun_free(&rerun);
    }
    return guard;
}

/* The next instance may start at any moment, so it must not wait for the old worker's instances to end. */
static void switch_to_guarded_worker(struct escalations *escalations, struct escalation *escalation)
{
    /* An escalation gets a guard only once. */
    assert(!escalation->unguarded_worker.pid);
    escalation->unguarded_worker = escalation->worker;
    escalation->worker = (struct worker){0};
    assign_worker(escalations, escalation);
}

static void add_progress(struct escalation_progress *sum, const struct worker *worker)
{
    sum->events += worker->events;
    sum->missed += worker->missed;
}

static void follow_unguarded_worker(struct escalations *escalations, struct escalation *escalation)
{
    struct worker *worker = &escalation->unguarded_worker;
    if (!worker->pid)
        return;
    bool has_ended = worker_read_output(worker);
    publisher_take_from_worker(escalations->publisher, worker);
    if (!has_ended && worker_is_busy(worker))
        return;
    add_progress(&escalation->retired, worker);
    if (has_ended)
        reap_worker(escalations, worker);
    else
        stop_worker(escalations, worker);
}

static void update_progress(struct escalation *escalation)
{
    struct escalation_progress progress = escalation->retired;
    add_progress(&progress, &escalation->worker);
    add_progress(&progress, &escalation->unguarded_worker);
    progress.is_busy = worker_is_busy(&escalation->worker) || worker_is_busy(&escalation->unguarded_worker);
    escalation->slot->progress = progress;
}

/* In the words of the log. NULL if the escalation goes on. */
static const char *reason_to_end(const struct escalations *escalations, const struct escalation *escalation)
{
    static const char *const reasons[] = {
        [ESCALATION_GOES_ON] = NULL,
        [ESCALATION_COST_REACHED] = "it has reached --escalation-cost",
        [ESCALATION_TIME_OVER] = "--escalation-time is over",
        [ESCALATION_INSTANCES_DONE] = "it has had its instances",
    };
    if (escalations->is_stopping)
        return "the agent was stopped or reloaded";
    return reasons[escalation_check_end(escalation->slot, limits_of(escalations), clock_now())];
}

static void follow_escalation(struct escalations *escalations, struct escalation *escalation)
{
    struct worker *worker = &escalation->worker;
    struct escalation_slot *slot = escalation->slot;
    follow_unguarded_worker(escalations, escalation);
    bool has_failed = !worker->pid || worker_read_output(worker);
    bool had_guard = slot->guard.count > 0;
    if (!had_guard)
        slot->guard = find_suggested_guard(worker);
    publisher_take_from_worker(escalations->publisher, worker);
    update_progress(escalation);

    if (has_failed) {
        reap_worker(escalations, worker);
        end_escalation(escalations, escalation, "its tracer has failed");
        return;
    }
    const char *reason = reason_to_end(escalations, escalation);
    if (reason)
        end_escalation(escalations, escalation, reason);
    else if (!had_guard && slot->guard.count)
        switch_to_guarded_worker(escalations, escalation);
}

static void maintain_spare_worker(struct escalations *escalations)
{
    struct worker *spare = &escalations->spare_worker;
    if (spare->pid && worker_read_output(spare))
        worker_free(spare);
    if (escalations->is_stopping || !limits_of(escalations)->instances) {
        stop_worker(escalations, spare);
        escalations->next_spare_at = 0;
    } else if (!spare->pid && clock_now() >= escalations->next_spare_at) {
        start_worker(escalations, spare, &(string_vec){0});
        escalations->next_spare_at = clock_now() + SPARE_RETRY_INTERVAL;
    }
}

static void reap_stopped_workers(struct escalations *escalations)
{
    /* Backwards, because a removal moves the last item into the gap. */
    for (size_t i = escalations->stopping_workers.count; i-- > 0;) {
        struct worker *worker = &escalations->stopping_workers.items[i];
        if (worker_read_output(worker)) {
            reap_worker(escalations, worker);
            vec_remove(&escalations->stopping_workers, worker);
        }
    }
}

static void follow_workers(struct escalations *escalations)
{
    each_escalation(escalation, escalations)
        follow_escalation(escalations, escalation);
    maintain_spare_worker(escalations);
    reap_stopped_workers(escalations);
}

void escalations_step(struct escalations *escalations)
{
    escalations->is_stopping = false;
    follow_workers(escalations);
}

bool escalations_stop_step(struct escalations *escalations)
{
    escalations->is_stopping = true;
    follow_workers(escalations);
    return escalations->stopping_workers.count > 0;
}
