#include "fleet/agent.h"

#include <assert.h>
#include <sys/sysinfo.h>

#include "fleet/http_poster.h"
#include "fleet/spool.h"
#include "fleet/worker_memory.h"
#include "trace/sentinel.h"

#define SCAN_INTERVAL SECOND
/* The workers of windows may use this part of --budget, of the host's CPU time, and so much in one burst. */
#define BUDGET_SHARE_FOR_WINDOWS 0.25
#define LONGEST_BURST_OF_WINDOWS SECOND
/* A ring that is filled as fast as we read it must not keep its sentinel alive. */
#define MAX_DRAIN_POLLS 100
#define STOP_POLL_INTERVAL (10 * MILLISECOND)
#define NO_FD (-1)

/* Each is NULL if its option is not given. */
struct senders {
    struct sender *otlp, *webhook;
};

/* Lists the processes in scope, and brings every part that depends on them up to date. */
static void scan_processes(struct agent *agent)
{
    struct tracer *tracer = agent->sentinel->tracer;
    uint64_t now = clock_now();
    process_figures_vec processes = tracer_measure_processes(tracer);
    if (tracer_is_sampling_suspended(tracer))
        agent->metrics.unsampled_time += now - agent->scanned_at;
    watch_list_update(&agent->watch_list, &agent->settings.filter, &processes);
    tracer_watch(tracer, &processes);

    VEC(struct cpu_use) uses = {0};
    vec_each(process, &processes) {
        vec_push(&uses, (struct cpu_use){process->pid, process->start_time, process->cpu_time});
        workloads_count(&agent->workloads, process, tracer_labels(tracer, process->pid));
    }
    workloads_end_round(&agent->workloads, now, agent->settings.growth_window);
    budget_update(&agent->windows.budget, now, uses.items, uses.count);

    agent->metrics.watched = processes.count;
    agent->metrics.sampled = budget_sampled_count(&agent->windows.budget);
    agent->scanned_at = now;
    vec_free(&uses);
    vec_free(&processes);
}

/* Handles what is left in the ring of a sentinel that is about to close. */
static void drain_sentinel(struct sentinel_session *sentinel)
{
    for (int polls = 0; polls < MAX_DRAIN_POLLS; polls++) {
        sentinel_session_poll(sentinel, NO_FD, 0);
        if (!tracer_is_behind(sentinel->tracer))
            return;
    }
}

/* Opens the first sentinel or the next. The new one is live before the old one goes, and the publisher drops
 * what both have seen. After a failure the old one stays. */
static bool renew_sentinel(struct agent *agent)
{
    struct sentinel_session *old = agent->sentinel;
    struct sentinel_session *fresh =
        sentinel_session_open(&agent->publisher, &agent->escalations, &agent->watch_list);
    agent->next_renewal = clock_now() + agent->settings.sentinel_life;
    if (!fresh)
        return false;
    if (old)
        drain_sentinel(old);
    escalations_use_sentinel(&agent->escalations, fresh->tracer);
    if (old)
        tracer_take_over(fresh->tracer, old->tracer);
    sentinel_session_close(old);
    agent->sentinel = fresh;
    scan_processes(agent);
    return true;
}

/* A new sentinel would time a suspected hang from the start again. So a renewal waits while there is one, for
 * at most another life. */
static bool is_renewal_due(const struct agent *agent, uint64_t now)
{
    if (now < agent->next_renewal)
        return false;
    bool is_overdue = now >= agent->next_renewal + agent->settings.sentinel_life;
    return is_overdue || !tracer_has_suspects(agent->sentinel->tracer);
}

/* Returns when all have ended. The sentinel is served meanwhile. */
static void stop_workers(struct agent *agent)
{
    worker_ask_to_stop(&agent->windows.worker);
    bool is_any_left;
    do {
        bool has_window = windows_collect(&agent->windows);
        bool has_escalation_worker = escalations_stop_step(&agent->escalations);
        is_any_left = has_window || has_escalation_worker;
        sentinel_session_poll(agent->sentinel, NO_FD, is_any_left ? STOP_POLL_INTERVAL : 0);
    } while (is_any_left);
}

/* Logs each failure. The senders must be closed either way. */
static bool open_senders(struct senders *senders, const struct agent_settings *settings)
{
    *senders = (struct senders){0};
    if (settings->otlp)
        senders->otlp = sender_open(HTTP_POSTER_OTLP, settings->otlp);
    if (settings->webhook)
        senders->webhook = sender_open(HTTP_POSTER_WEBHOOK, settings->webhook);
    bool has_otlp_failed = settings->otlp && !senders->otlp;
    bool has_webhook_failed = settings->webhook && !senders->webhook;
    return !has_otlp_failed && !has_webhook_failed;
}

/* For senders that have had nothing to send. */
static void close_senders(const struct senders *senders)
{
    struct deliveries none = {0};
    sender_close(senders->otlp, &none);
    sender_close(senders->webhook, &none);
}

static bool prepare_spool(const struct agent_settings *settings)
{
    return !settings->spool || spool_prepare(settings->spool);
}

static bool check_suppressions(const struct agent_settings *settings)
{
    suppression_vec suppressions = {0};
    bool is_good = !settings->suppressions || suppressions_read(settings->suppressions, &suppressions);
    suppressions_free(&suppressions);
    return is_good;
}

bool agent_check_settings(const struct agent_settings *settings)
{
    struct senders senders;
    bool are_good =
        open_senders(&senders, settings) && check_suppressions(settings) && prepare_spool(settings);
    close_senders(&senders);
    return are_good;
}

static void connect_parts(struct agent *agent)
{
    agent->publisher.settings = &agent->settings;
    agent->publisher.metrics = &agent->metrics;
    agent->windows.publisher = &agent->publisher;
    agent->escalations.publisher = &agent->publisher;
}

/* Takes the settings if a sentinel can be opened with them. */
static bool switch_settings(struct agent *agent, const struct agent_settings *settings)
{
    struct agent_settings before = agent->settings;
    agent->settings = *settings;
    /* It has the answers of the old filter. */
    watch_list_free(&agent->watch_list);
    if (renew_sentinel(agent))
        return true;
    agent->settings = before;
    return false;
}

bool agent_configure(struct agent *agent, const struct agent_settings *settings)
{
    connect_parts(agent);
    struct senders senders;
    if (!open_senders(&senders, settings) || !prepare_spool(settings) || !switch_settings(agent, settings)) {
        close_senders(&senders);
        return false;
    }
    sender_replace(&agent->publisher.otlp, senders.otlp, &agent->metrics.deliveries);
    sender_replace(&agent->publisher.webhook, senders.webhook, &agent->metrics.deliveries);
    /* The running workers have the old suppressions. The step after that starts a new spare. */
    stop_workers(agent);
    escalations_step(&agent->escalations);
    agent->windows.budget.share = settings->budget;
    agent->windows.allowance =
        (struct allowance){.share = BUDGET_SHARE_FOR_WINDOWS * settings->budget * get_nprocs(),
                           .most_saved = LONGEST_BURST_OF_WINDOWS};
    return true;
}

void agent_stop(struct agent *agent)
{
    if (agent->sentinel) {
        drain_sentinel(agent->sentinel);
        stop_workers(agent);
        publisher_free(&agent->publisher);
    }
    sentinel_session_close(agent->sentinel);
    escalations_free(&agent->escalations);
    windows_free(&agent->windows);
    workloads_free(&agent->workloads);
    watch_list_free(&agent->watch_list);
}

bool agent_step(struct agent *agent, int other_fd)
{
    assert(agent->sentinel);
    uint64_t now = clock_now();
    if (is_renewal_due(agent, now))
        renew_sentinel(agent);
    if (now >= agent->scanned_at + SCAN_INTERVAL) {
        scan_processes(agent);
        worker_memory_update_limits();
        windows_open_next(&agent->windows);
    }
    bool is_readable = sentinel_session_poll(agent->sentinel, other_fd, SCAN_INTERVAL);
    windows_collect(&agent->windows);
    escalations_step(&agent->escalations);

    uint64_t by_windows = windows_reported_until(&agent->windows);
    uint64_t by_escalations = escalations_reported_until(&agent->escalations);
    publisher_step(&agent->publisher, MIN(by_windows, by_escalations));
    return is_readable;
}
