#include "fleet/agent.h"

#include "fleet/spool.h"
#include "output/export.h"
#include "target/processes.h"
#include "trace/sentinel.h"

#define SCAN_INTERVAL SECOND

bool agent_start(struct agent *agent, const struct agent_settings *settings)
{
    agent->settings = *settings;
    agent->budget.share = settings->budget;
    agent->next_scan = 0;
    if (!agent->profile.analysis)
        sampled_profile_reset(&agent->profile, true);
    return (!settings->suppressions || suppressions_read(settings->suppressions, &agent->suppressions)) &&
           (!settings->spool || spool_prepare(settings->spool)) && sentinel_session_open(agent);
}

void agent_stop(struct agent *agent)
{
    full_tracing_stop(agent);
    sentinel_session_close(&agent->sentinel_session);
    suppressions_free(&agent->suppressions);
}

void agent_free(struct agent *agent)
{
    sampled_profile_reset(&agent->profile, false);
    budget_free(&agent->budget);
    map_free(&agent->ever_escalated);
    metrics_free(&agent->metrics);
}

bool agent_publish(struct agent *agent, json_object *finding, int recording)
{
    const struct agent_settings *settings = &agent->settings;
    if (!metrics_add(&agent->metrics, finding))
        return false;
    if (settings->spool)
        spool_add(settings->spool, settings->spool_limit, finding, recording);
    if (settings->json) {
        json_put_line(settings->json, json_object_get(finding));
        fflush(settings->json);
    }
    return true;
}

static void scan(struct agent *agent)
{
    u32_vec pids = filter_list(&agent->settings.filter, agent->settings.cgroup), watched = {0};
    VEC(struct cpu_use) uses = {0};
    struct process_status status;
    vec_each(pid, &pids) {
        if (!process_read_status(*pid, &status) || status.is_kernel_thread || status.is_zombie)
            continue;
        vec_push(&watched, *pid);
        vec_push(&uses, (struct cpu_use){*pid, status.start_time, status.cpu_time});
    }
    tracer_watch(agent->sentinel_session.tracer, &watched);
    budget_update(&agent->budget, uses.items, uses.count);
    agent->metrics.watched = watched.count;
    agent->metrics.sampled = budget_sampled_count(&agent->budget);
    vec_free(&uses);
    vec_free(&watched);
    vec_free(&pids);
}

bool agent_step(struct agent *agent, int other_fd, bool *is_readable)
{
    uint64_t now = clock_now();
    if (now - agent->sentinel_session.opened_at > agent->settings.sentinel_life &&
        !tracer_has_suspects(agent->sentinel_session.tracer) && !agent->metrics.escalated) {
        sentinel_session_close(&agent->sentinel_session);
        if (!sentinel_session_open(agent))
            return false;
    }
    if (now >= agent->next_scan) {
        scan(agent);
        full_tracing_open_window(agent);
        agent->next_scan = now + SCAN_INTERVAL;
    }
    *is_readable = tracer_poll(agent->sentinel_session.tracer, other_fd, SCAN_INTERVAL);
    sentinel_session_publish(agent);
    full_tracing_collect(agent);
    return true;
}

void agent_put_profile(struct agent *agent, FILE *out)
{
    export_pprof.end(NULL, out, agent->profile.analysis);
}
