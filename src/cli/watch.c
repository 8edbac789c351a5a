#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "cli/outputs.h"
#include "cli/session.h"
#include "fleet/agent.h"
#include "fleet/server.h"

/* What one reading of the options has opened. */
struct setup {
    const struct options *options;
    char *cgroup;
    FILE *json;
};

struct watch {
    struct agent agent;
    struct server *server;
    struct setup setup;
    struct options *reloaded;
};

static void put_metrics(void *context, FILE *out)
{
    const struct agent *agent = context;
    metrics_put(&agent->metrics, out);
    workloads_put(&agent->workloads, out);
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

static void put_heap(void *agent, FILE *out)
{
    heap_profile_put(&((struct agent *)agent)->windows.profile, out);
}

static void put_growth(void *agent, FILE *out)
{
    sentinel_session_put_growth(((struct agent *)agent)->sentinel, out);
}

static const struct route routes[] = {
    {"/metrics", "text/plain; version=0.0.4", false, put_metrics},
    {"/healthz", "text/plain", false, put_health},
    {"/findings", "application/x-ndjson", true, put_findings},
    {"/debug/pprof/heap", "application/octet-stream", true, put_heap},
    {"/debug/pprof/growth", "application/octet-stream", true, put_growth},
    {0},
};

/* The JSON is appended to, so that a restart or a reload loses nothing. */
static bool setup_open(struct setup *setup, const struct options *options)
{
    *setup = (struct setup){.options = options};
    if (!outputs_are_distinct(options))
        return false;
    return (!options->cgroup || (setup->cgroup = options_cgroup(options))) &&
           (!options->json || (setup->json = output_open(options->json, "--json", true)));
}

static void setup_close(struct setup *setup)
{
    if (setup->json)
        output_close(setup->json, "the JSON");
    free(setup->cgroup);
}

static struct agent_settings settings_of(const struct setup *setup)
{
    const struct options *options = setup->options;
    return (struct agent_settings){.cgroup = setup->cgroup,
                                   .filter = options->filter,
                                   .budget = options->budget,
                                   .hang_timeout = options->hang_timeout,
                                   .growth_window = options->growth_window,
                                   .sentinel_life = options->sentinel_life,
                                   .escalation = {.instances = (uint32_t)options->escalations,
                                                  .time = options->escalation_time,
                                                  .cooldown = options->escalation_cooldown,
                                                  .cost = options->escalation_cost},
                                   .spool = options->spool,
                                   .suppressions = options->suppressions,
                                   .spool_limit = options->spool_limit,
                                   .otlp = options->otlp,
                                   .webhook = options->webhook,
                                   .json = setup->json,
                                   .text = text_report_to(setup->json == stdout ? stderr : stdout)};
}

static bool check(const struct options *options)
{
    struct setup setup;
    bool ok = setup_open(&setup, options) &&
              (!options->listen || server_check_settings(options->listen, options->token_file));
    struct agent_settings settings = settings_of(&setup);
    ok = ok && agent_check_settings(&settings);
    setup_close(&setup);
    return ok;
}

static bool listen_anew(struct watch *watch, const struct options *options)
{
    server_close(watch->server);
    watch->server =
        options->listen ? server_open(options->listen, options->token_file, routes, &watch->agent) : NULL;
    return watch->server || !options->listen;
}

/* After a failure all is as it was. */
static bool apply(struct watch *watch, const struct options *options)
{
    struct setup fresh;
    bool is_open = setup_open(&fresh, options) &&
                   (!options->listen || server_check_settings(options->listen, options->token_file));
    struct agent_settings settings = settings_of(&fresh);
    bool ok = is_open && listen_anew(watch, options) && agent_configure(&watch->agent, &settings);
    if (!ok && is_open && watch->setup.options)
        listen_anew(watch, watch->setup.options);
    setup_close(ok ? &watch->setup : &fresh);
    if (ok)
        watch->setup = fresh;
    return ok;
}

static void free_options(struct options *options)
{
    if (options)
        options_free(options);
    free(options);
}

static void reload(struct watch *watch)
{
    struct options *fresh = must_alloc(sizeof(*fresh));
    bool ok = options_parse(fresh, watch->setup.options->given_to, watch->setup.options->arguments) &&
              apply(watch, fresh);
    free_options(ok ? watch->reloaded : fresh);
    if (ok)
        watch->reloaded = fresh;
    log_note(ok ? "reloaded" : "the old settings stay in force");
}

static void serve(struct watch *watch, int signals)
{
    uint64_t started = clock_now();
    log_note("tracing crashes, hangs and growth in %s",
             watch->setup.cgroup ? watch->setup.cgroup : "every process");
    while (!watch->setup.options->duration || clock_now() - started < watch->setup.options->duration) {
        struct signalfd_siginfo signal;
        bool has_signal = agent_step(&watch->agent, signals);
        server_run(watch->server);
        if (!has_signal || read(signals, &signal, sizeof(signal)) != sizeof(signal))
            continue;
        if (signal.ssi_signo != SIGHUP)
            return;
        reload(watch);
    }
}

int command_watch(const struct options *options)
{
    if (options->operands.count) {
        log_error("watch takes no PID; give --cgroup PATH to narrow it, or use attach");
        return EXIT_TOOL_FAILED;
    }
    signal(SIGCHLD, SIG_DFL);
    if (options->only_checks)
        return check(options) ? EXIT_CLEAN : EXIT_TOOL_FAILED;
    struct watch watch = {0};
    int signals = signals_take_over(COMMAND_WATCH);
    bool has_started = apply(&watch, options);
    if (has_started)
        serve(&watch, signals);
    agent_stop(&watch.agent);
    server_close(watch.server);
    if (watch.setup.json)
        json_put_line(watch.setup.json, metrics_summary(&watch.agent.metrics));
    metrics_free(&watch.agent.metrics);
    setup_close(&watch.setup);
    free_options(watch.reloaded);
    file_close(signals);
    return has_started ? EXIT_CLEAN : EXIT_TOOL_FAILED;
}
