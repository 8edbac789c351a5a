#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "cli/session.h"
#include "fleet/agent.h"
#include "fleet/server.h"

struct watch {
    struct agent agent;
    struct server *server;
    const struct options *options;
    struct options reloaded;
    char *cgroup;
    FILE *json;
};

static void put_metrics(void *agent, FILE *out)
{
    metrics_put(&((struct agent *)agent)->metrics, out);
}

static void put_health(void *agent, FILE *out)
{
    (void)agent;
    fputs("ok\n", out);
}

static void put_findings(void *agent, FILE *out)
{
    metrics_put_findings(&((struct agent *)agent)->metrics, out);
}

static void put_profile(void *agent, FILE *out)
{
    agent_put_profile(agent, out);
}

static const struct route routes[] = {
    {"/metrics", "text/plain; version=0.0.4", false, put_metrics},
    {"/healthz", "text/plain", false, put_health},
    {"/findings", "application/x-ndjson", true, put_findings},
    {"/debug/pprof/heap", "application/octet-stream", true, put_profile},
    {0},
};

/* The JSON is appended to, so that a restart or a reload loses nothing. */
static bool start(struct watch *watch, const struct options *options)
{
    if (options->cgroup && !(watch->cgroup = options_cgroup(options)))
        return false;
    if (options->json && !(watch->json = output_open(options->json, "--json", true)))
        return false;
    struct agent_settings settings = {.cgroup = watch->cgroup,
                                      .filter = options->filter,
                                      .budget = options->budget,
                                      .hang_timeout = options->hang_timeout,
                                      .escalation_time = options->escalation_time,
                                      .sentinel_life = options->sentinel_life,
                                      .escalation_instances = (uint32_t)options->escalations,
                                      .spool = options->spool,
                                      .suppressions = options->suppressions,
                                      .spool_limit = options->spool_limit,
                                      .json = watch->json,
                                      .text = text_report_to(watch->json == stdout ? stderr : stdout)};
    return (!options->listen ||
            (watch->server = server_open(options->listen, options->token_file, routes, &watch->agent))) &&
           agent_start(&watch->agent, &settings);
}

static void stop(struct watch *watch, bool is_final)
{
    agent_stop(&watch->agent);
    server_close(watch->server);
    if (watch->json && is_final)
        json_put_line(watch->json, metrics_summary(&watch->agent.metrics));
    if (watch->json)
        output_close(watch->json, "the JSON");
    free(watch->cgroup);
    watch->server = NULL;
    watch->json = NULL;
    watch->cgroup = NULL;
}

/* Returns false only if neither the new settings nor the old can be had. */
static bool reload(struct watch *watch)
{
    struct options fresh;
    bool is_valid = options_parse(&fresh, watch->options->given_to, watch->options->arguments);
    if (is_valid) {
        stop(watch, false);
        if (start(watch, &fresh)) {
            options_free(&watch->reloaded);
            watch->reloaded = fresh;
            watch->options = &watch->reloaded;
            log_note("reloaded");
            return true;
        }
        stop(watch, false);
    }
    options_free(&fresh);
    bool is_running = !is_valid || start(watch, watch->options);
    if (is_running)
        log_note("the old settings stay in force");
    return is_running;
}

static bool serve(struct watch *watch, int signals)
{
    uint64_t started = clock_now();
    log_note("tracing crashes, forks and hangs in %s", watch->cgroup ? watch->cgroup : "every process");
    for (bool has_signal; !watch->options->duration || clock_now() - started < watch->options->duration;) {
        struct signalfd_siginfo signal;
        if (!agent_step(&watch->agent, signals, &has_signal))
            return false;
        server_run(watch->server);
        if (!has_signal || read(signals, &signal, sizeof(signal)) != sizeof(signal))
            continue;
        if (signal.ssi_signo != SIGHUP)
            break;
        if (!reload(watch))
            return false;
    }
    return true;
}

int command_watch(const struct options *options)
{
    if (options->operands.count) {
        log_error("watch takes no PID; give --cgroup PATH to narrow it, or use attach");
        return EXIT_TOOL_FAILED;
    }
    struct watch watch = {.options = options};
    int signals = signals_take_over(COMMAND_WATCH);
    signal(SIGCHLD, SIG_DFL);
    bool has_started = start(&watch, options), ok = has_started && serve(&watch, signals);
    stop(&watch, has_started);
    agent_free(&watch.agent);
    options_free(&watch.reloaded);
    file_close(signals);
    return ok ? EXIT_CLEAN : EXIT_TOOL_FAILED;
}
