/* The agent's full tracing: windows and escalations. */
#include <inttypes.h>

#include "base/files.h"
#include "detect/dispatch.h"
#include "fleet/agent.h"
#include "recording/reader.h"
#include "trace/sentinel.h"

#define LONGEST_WINDOW "2s"
/* Its recording lies in memory. */
#define ESCALATION_RECORD_LIMIT "32M"
#define MAX_PROFILE_STACKS 300000

static void ignore_finding(void *context, struct finding *finding)
{
    (void)context, (void)finding;
}

void sampled_profile_reset(struct sampled_profile *profile, bool is_needed)
{
    analysis_free(profile->analysis);
    catalog_free(profile->catalog);
    profile->catalog = is_needed ? catalog_new() : NULL;
    profile->analysis =
        is_needed ? analysis_new(profile->catalog, (struct analysis_listener){.found = ignore_finding})
                  : NULL;
}

static void add_to_profile(struct sampled_profile *profile, int recording)
{
    if (profile->catalog->stacks.count > MAX_PROFILE_STACKS)
        sampled_profile_reset(profile, true);
    char *path = must_format("/proc/self/fd/%d", recording);
    struct reader *reader = reader_open(path);
    if (reader)
        reader_replay(reader, profile->catalog, (struct event_sink){model_take, profile->analysis->model},
                      NULL);
    analysis_end_session(profile->analysis);
    reader_close(reader);
    free(path);
}

static string_vec common_arguments(const struct agent *agent)
{
    string_vec arguments = {0};
    /* Hangs are the sentinel's. */
    vec_push(&arguments, must_copy("--hang-timeout=30d"));
    if (agent->settings.suppressions)
        vec_push(&arguments, must_format("--suppressions=%s", agent->settings.suppressions));
    return arguments;
}

void full_tracing_open_window(struct agent *agent)
{
    uint64_t events = 0;
    uint32_t pid = agent->window.pid ? 0 : budget_choose(&agent->budget, &events);
    if (!pid || full_tracing_covers(agent, pid))
        return;
    string_vec arguments = common_arguments(agent);
    vec_push(&arguments, must_copy("--duration=" LONGEST_WINDOW));
    vec_push(&arguments, must_copy("--no-python"));
    vec_push(&arguments, must_format("--max-events=%" PRIu64, events));
    vec_push(&arguments, must_format("%u", pid));
    if (worker_start(&agent->window, arguments))
        agent->window_pid = pid;
}

/* The worker gets ready now, so that it can take up the next instance within a millisecond or so. */
static bool stand_by(struct agent *agent, struct escalation *escalation)
{
    uint64_t now = clock_now();
    if (!escalation->instances_left || now + MILLISECOND >= escalation->until)
        return false;
    string_vec arguments = common_arguments(agent);
    vec_push(&arguments, must_format("--duration=%llums", (escalation->until - now) / MILLISECOND));
    vec_push(&arguments, must_copy("--record-limit=" ESCALATION_RECORD_LIMIT));
    vec_push(&arguments, must_format("--standby=%s", escalation->path));
    return worker_start(&escalation->worker, arguments);
}

static void end_escalation(struct agent *agent, struct escalation *escalation)
{
    tracer_await_program(agent->sentinel_session.tracer, escalation->inode, false);
    free(escalation->path);
    vec_free(&escalation->pids);
    *escalation = (struct escalation){0};
    agent->metrics.escalated--;
}

bool full_tracing_escalate(struct agent *agent, uint64_t inode, const char *path)
{
    struct escalation *slot = NULL;
    for (struct escalation *escalation = agent->escalations;
         escalation < agent->escalations + MAX_ESCALATIONS; escalation++) {
        if (inode && escalation->inode == inode)
            return escalation->instances_left;
        slot = escalation->inode ? slot : escalation;
    }
    /* Once for each program, or a crash loop would have it traced for ever. */
    if (!slot || !inode || !agent->settings.escalation_instances ||
        map_put(&agent->ever_escalated, inode)->value++)
        return false;
    *slot = (struct escalation){inode, must_copy(path), clock_now() + agent->settings.escalation_time,
                                agent->settings.escalation_instances, .pids = {0}};
    agent->metrics.escalated++;
    agent->metrics.escalations++;
    tracer_await_program(agent->sentinel_session.tracer, inode, true);
    if (!stand_by(agent, slot))
        end_escalation(agent, slot);
    return slot->inode;
}

void full_tracing_program_started(void *context, uint32_t pid, uint64_t inode)
{
    struct agent *agent = context;
    for (struct escalation *escalation = agent->escalations;
         escalation < agent->escalations + MAX_ESCALATIONS; escalation++) {
        if (escalation->inode == inode && escalation->instances_left &&
            filter_accepts(&agent->settings.filter, pid) &&
            file_write_all(escalation->worker.input, &pid, sizeof(pid))) {
            escalation->instances_left--;
            vec_push(&escalation->pids, pid);
        }
    }
}

bool full_tracing_covers(const struct agent *agent, uint32_t pid)
{
    for (size_t i = 0; i < MAX_ESCALATIONS; i++)
        vec_each(traced, &agent->escalations[i].pids)
            if (*traced == pid)
                return true;
    return false;
}

static void publish_results(struct agent *agent, const struct worker *worker)
{
    vec_each(finding, &worker->findings) {
        if (!agent_publish(agent, *finding, worker->recording))
            continue;
        text_put(&agent->settings.text, STYLE_STRONG, "heapwarden: %s: %s (%s, process %s, fingerprint %s)",
                 json_field(*finding, "kind"), json_field(*finding, "message"),
                 json_field(*finding, "process"), json_field(*finding, "pid"),
                 json_field(*finding, "fingerprint"));
        text_end_line(&agent->settings.text);
        fflush(agent->settings.text.out);
    }
    metrics_add_summary(&agent->metrics, worker->summary);
}

size_t full_tracing_collect(struct agent *agent)
{
    struct worker *window = &agent->window;
    if (window->pid && worker_has_ended(window)) {
        uint64_t before = agent->metrics.events;
        publish_results(agent, window);
        agent->metrics.overhead +=
            budget_charge(&agent->budget, agent->window_pid, agent->metrics.events - before);
        agent->metrics.windows++;
        if (window->summary)
            add_to_profile(&agent->profile, window->recording);
        worker_free(window);
    }
    size_t running = window->pid != 0;
    for (struct escalation *escalation = agent->escalations;
         escalation < agent->escalations + MAX_ESCALATIONS; escalation++) {
        if (escalation->worker.pid && worker_has_ended(&escalation->worker)) {
            bool has_worked = escalation->worker.summary;
            publish_results(agent, &escalation->worker);
            worker_free(&escalation->worker);
            escalation->pids.count = 0;
            if (!has_worked || !stand_by(agent, escalation))
                end_escalation(agent, escalation);
        }
        running += escalation->worker.pid != 0;
    }
    return running;
}

void full_tracing_stop(struct agent *agent)
{
    worker_ask_to_stop(&agent->window);
    for (size_t i = 0; i < MAX_ESCALATIONS; i++) {
        agent->escalations[i].instances_left = 0;
        worker_ask_to_stop(&agent->escalations[i].worker);
    }
    while (full_tracing_collect(agent))
        clock_sleep(10 * MILLISECOND);
}
