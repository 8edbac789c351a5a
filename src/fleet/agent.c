#include "fleet/agent.h"

#include <sys/sysinfo.h>

#include "fleet/spool.h"
#include "fleet/worker_memory.h"
#include "trace/sentinel.h"
#include "trace/standing_growth.h"

#define SCAN_INTERVAL SECOND
#define BUDGET_SHARE_FOR_WINDOWS 0.25
#define WINDOWS_MOST_SAVED SECOND
#define MAX_LAST_POLLS 100

static void scan(struct agent *agent)
{
    struct tracer *tracer = agent->sentinel->tracer;
    uint64_t now = clock_now();
    process_figures_vec processes = tracer_measure_processes(tracer);
    VEC(struct cpu_use) uses = {0};
    agent->metrics.unsampled += tracer_rests_from_sampling(tracer) ? now - agent->scanned_at : 0;
    census_update(&agent->census, &agent->settings.filter, &processes);
    tracer_watch(tracer, &processes);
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

static void drain(struct sentinel_session *sentinel)
{
    for (int polls = 0; polls < MAX_LAST_POLLS && (!polls || tracer_is_behind(sentinel->tracer)); polls++)
        sentinel_session_poll(sentinel, -1, 0);
}

/* The new one is live before the old one goes, and the publisher drops what both have seen. */
static bool renew_sentinel(struct agent *agent)
{
    struct sentinel_session *old = agent->sentinel,
                            *fresh =
                                sentinel_session_open(&agent->publisher, &agent->escalations, &agent->census);
    agent->next_renewal = clock_now() + agent->settings.sentinel_life;
    if (!fresh)
        return false;
    if (old)
        drain(old);
    escalations_use_sentinel(&agent->escalations, fresh->tracer);
    if (old)
        tracer_take_over(fresh->tracer, old->tracer);
    sentinel_session_close(old);
    agent->sentinel = fresh;
    scan(agent);
    return true;
}

static void stop_workers(struct agent *agent)
{
    worker_ask_to_stop(&agent->windows.worker);
    for (bool is_any = true; is_any;
         sentinel_session_poll(agent->sentinel, -1, is_any ? 10 * MILLISECOND : 0)) {
        is_any = windows_collect(&agent->windows);
        is_any |= escalations_stop_step(&agent->escalations);
    }
}

static bool open_couriers(const struct agent_settings *settings, struct courier **otlp,
                          struct courier **webhook)
{
    *otlp = settings->otlp ? courier_open(COURIER_OTLP, settings->otlp) : NULL;
    *webhook = settings->webhook ? courier_open(COURIER_WEBHOOK, settings->webhook) : NULL;
    return (*otlp || !settings->otlp) && (*webhook || !settings->webhook);
}

bool agent_check_settings(const struct agent_settings *settings)
{
    suppression_vec suppressions = {0};
    struct courier *otlp, *webhook;
    bool ok = open_couriers(settings, &otlp, &webhook) &&
              (!settings->suppressions || suppressions_read(settings->suppressions, &suppressions)) &&
              (!settings->spool || spool_prepare(settings->spool));
    courier_close(otlp, &(struct deliveries){0});
    courier_close(webhook, &(struct deliveries){0});
    suppressions_free(&suppressions);
    return ok;
}

bool agent_configure(struct agent *agent, const struct agent_settings *settings)
{
    struct publisher *publisher = &agent->publisher;
    struct agent_settings before = agent->settings;
    struct courier *otlp, *webhook;
    publisher->settings = &agent->settings;
    publisher->metrics = &agent->metrics;
    agent->windows.publisher = agent->escalations.publisher = publisher;
    bool ok =
        open_couriers(settings, &otlp, &webhook) && (!settings->spool || spool_prepare(settings->spool));
    if (ok) {
        agent->settings = *settings;
        census_free(&agent->census);
        ok = renew_sentinel(agent);
    }
    if (!ok) {
        agent->settings = before;
        courier_close(otlp, &agent->metrics.deliveries);
        courier_close(webhook, &agent->metrics.deliveries);
        return false;
    }
    courier_replace(&publisher->otlp, otlp, &agent->metrics.deliveries);
    courier_replace(&publisher->webhook, webhook, &agent->metrics.deliveries);
    /* They have the old suppressions. */
    stop_workers(agent);
    escalations_step(&agent->escalations);
    agent->windows.budget.share = settings->budget;
    agent->windows.allowance =
        (struct allowance){BUDGET_SHARE_FOR_WINDOWS * settings->budget * get_nprocs(), WINDOWS_MOST_SAVED, 0};
    return true;
}

void agent_stop(struct agent *agent)
{
    if (agent->sentinel) {
        drain(agent->sentinel);
        stop_workers(agent);
        publisher_free(&agent->publisher);
    }
    sentinel_session_close(agent->sentinel);
    escalations_free(&agent->escalations);
    windows_free(&agent->windows);
    workloads_free(&agent->workloads);
    census_free(&agent->census);
}

bool agent_step(struct agent *agent, int other_fd)
{
    uint64_t now = clock_now();
    /* A new sentinel would time a suspected hang from the start again. */
    if (now >= agent->next_renewal && (!tracer_has_suspects(agent->sentinel->tracer) ||
                                       now >= agent->next_renewal + agent->settings.sentinel_life))
        renew_sentinel(agent);
    if (now >= agent->scanned_at + SCAN_INTERVAL) {
        scan(agent);
        worker_memory_update_limits();
        windows_open_next(&agent->windows);
    }
    bool is_readable = sentinel_session_poll(agent->sentinel, other_fd, SCAN_INTERVAL);
    windows_collect(&agent->windows);
    escalations_step(&agent->escalations);
    uint64_t windows = windows_settled_until(&agent->windows),
             escalations = escalations_reported_until(&agent->escalations);
    publisher_step(&agent->publisher, MIN(windows, escalations));
    return is_readable;
}
