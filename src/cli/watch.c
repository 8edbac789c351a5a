/* `heapwarden watch`: runs the agent and its HTTP server, and reads the options again on SIGHUP. */
#include <signal.h>

#include "base/files.h"
#include "base/log.h"
#include "cli/end_signals.h"
#include "cli/options.h"
#include "cli/outputs.h"
#include "cli/target_options.h"
#include "fleet/agent.h"
#include "fleet/server.h"

/* One reading of the options, and what has been opened for it. The agent's settings point into this. */
struct configuration {
    const struct options *options; /* NULL before the first */
    char *cgroup;                  /* the directory of --cgroup, or NULL */
    FILE *json;
};

struct watch {
    struct agent agent;
    struct server *server; /* NULL without --listen */
    struct configuration configuration;
    struct options *reloaded_options; /* those in force, once a reload has replaced the caller's */
};

static void put_metrics(void *context, FILE *out)
{
    const struct agent *agent = context;
    metrics_put(&agent->metrics, out);
    workloads_put(&agent->workloads, out);
}

static void put_health(void *context, FILE *out)
{
    (void)context;
    fputs("ok\n", out);
}

static void put_findings(void *context, FILE *out)
{
    const struct agent *agent = context;
    metrics_put_findings(&agent->metrics, out);
}

static void put_heap_profile(void *context, FILE *out)
{
    struct agent *agent = context;
    heap_profile_put(&agent->windows.profile, out);
}

static void put_growth_profile(void *context, FILE *out)
{
    struct agent *agent = context;
    sentinel_session_put_growth(agent->sentinel, out);
}

static const struct route routes[] = {
    {"/metrics", "text/plain; version=0.0.4", .write = put_metrics},
    {"/healthz", "text/plain", .write = put_health},
    {"/findings", "application/x-ndjson", .shows_stacks = true, .write = put_findings},
    {"/debug/pprof/heap", "application/octet-stream", .shows_stacks = true, .write = put_heap_profile},
    {"/debug/pprof/growth", "application/octet-stream", .shows_stacks = true, .write = put_growth_profile},
    {0},
};

/* Opens and checks all that can be without touching a running agent. Logs what is wrong. The configuration
 * must be closed either way. */
static bool configuration_open(struct configuration *configuration, const struct options *options)
{
    *configuration = (struct configuration){.options = options};
    if (!outputs_are_distinct(options))
        return false;
    if (options->cgroup) {
        configuration->cgroup = options_find_cgroup(options);
        if (!configuration->cgroup)
            return false;
    }
    if (options->json) {
        /* It is appended to, so that a restart or a reload loses nothing. */
        configuration->json = output_open(options->json, "--json", /*appends=*/true);
        if (!configuration->json)
            return false;
    }
    return !options->listen || server_check_settings(options->listen, options->token_file);
}

static void configuration_close(struct configuration *configuration)
{
    if (configuration->json)
        output_close(configuration->json, "the JSON");
    free(configuration->cgroup);
}

static struct agent_settings settings_of(const struct configuration *configuration)
{
    const struct options *options = configuration->options;
    FILE *log = configuration->json == stdout ? stderr : stdout;
    return (struct agent_settings){.cgroup = configuration->cgroup,
                                   .filter = options->filter,
                                   .budget = options->budget,
                                   .hang_timeout = options->hang_timeout,
                                   .growth_window = options->growth_window,
                                   .sentinel_life = options->sentinel_life,
                                   .escalation = {.instances = (uint32_t)options->escalations,
                                                  .time = options->escalation_time,
                                                  .cooldown = options->escalation_cooldown,
                                                  .cost = options->escalation_cost},
                                   .suppressions = options->suppressions,
                                   .spool = options->spool,
                                   .spool_limit = options->spool_limit,
                                   .otlp = options->otlp,
                                   .webhook = options->webhook,
                                   .json = configuration->json,
                                   .text = text_report_to(log)};
}

/* For --check. */
static bool check_options(const struct options *options)
{
    struct configuration configuration;
    bool are_good = configuration_open(&configuration, options);
    if (are_good) {
        struct agent_settings settings = settings_of(&configuration);
        are_good = agent_check_settings(&settings);
    }
    configuration_close(&configuration);
    return are_good;
}

/* The old server goes first, since the new one may need its port. */
static bool restart_server(struct watch *watch, const struct options *options)
{
    server_close(watch->server);
    watch->server = NULL;
    if (!options->listen)
        return true;
    watch->server = server_open(options->listen, options->token_file, routes, &watch->agent);
    return watch->server != NULL;
}

/* After a failure the server is back on its old address. */
static bool configure_server_and_agent(struct watch *watch, const struct configuration *fresh)
{
    struct agent_settings settings = settings_of(fresh);
    if (restart_server(watch, fresh->options) && agent_configure(&watch->agent, &settings))
        return true;
    if (watch->configuration.options)
        restart_server(watch, watch->configuration.options);
    return false;
}

/* Puts the options in force, which must then outlive their use. After a failure all is as it was. */
static bool apply_options(struct watch *watch, const struct options *options)
{
    struct configuration fresh;
    if (!configuration_open(&fresh, options) || !configure_server_and_agent(watch, &fresh)) {
        configuration_close(&fresh);
        return false;
    }
    configuration_close(&watch->configuration);
    watch->configuration = fresh;
    return true;
}

/* For those of a reload. Accepts NULL. */
static void free_options(struct options *options)
{
    if (options)
        options_free(options);
    free(options);
}

/* Parses the same command line again, and so reads the file of --config anew. */
static void reload(struct watch *watch)
{
    const struct options *old = watch->configuration.options;
    struct options *fresh = must_alloc(sizeof(*fresh));
    if (!options_parse(fresh, old->given_to, old->arguments) || !apply_options(watch, fresh)) {
        free_options(fresh);
        log_note("the old settings stay in force");
        return;
    }
    free_options(watch->reloaded_options);
    watch->reloaded_options = fresh;
    log_note("reloaded");
}

static bool is_duration_over(const struct watch *watch, uint64_t started_at)
{
    uint64_t duration = watch->configuration.options->duration;
    return duration && clock_now() - started_at >= duration;
}

static void serve_until_stopped(struct watch *watch, int signal_fd)
{
    uint64_t started_at = clock_now();
    const char *cgroup = watch->configuration.cgroup;
    log_note("tracing crashes, hangs and growth in %s", cgroup ? cgroup : "every process");
    while (!is_duration_over(watch, started_at)) {
        bool has_signal = agent_step(&watch->agent, signal_fd);
        server_run(watch->server);
        int number = has_signal ? end_signals_take(signal_fd) : 0;
        if (number == SIGHUP)
            reload(watch);
        else if (number)
            return;
    }
}

/* Also for an agent that has failed to start. */
static void shut_down(struct watch *watch)
{
    agent_stop(&watch->agent);
    server_close(watch->server);
    if (watch->configuration.json)
        json_put_line(watch->configuration.json, metrics_summary(&watch->agent.metrics));
    metrics_free(&watch->agent.metrics);
    configuration_close(&watch->configuration);
    free_options(watch->reloaded_options);
}

int command_watch(const struct options *options)
{
    if (options->operands.count) {
        log_error("watch takes no PID; give --cgroup PATH to narrow it, or use attach");
        return EXIT_TOOL_FAILED;
    }
    /* If our parent left it ignored, the kernel would reap the workers and discard their CPU times. */
    signal(SIGCHLD, SIG_DFL);
    if (options->only_checks)
        return check_options(options) ? EXIT_CLEAN : EXIT_TOOL_FAILED;

    struct watch watch = {0};
    int signal_fd = end_signals_open();
    bool has_started = apply_options(&watch, options);
    if (has_started)
        serve_until_stopped(&watch, signal_fd);
    shut_down(&watch);
    file_close(signal_fd);
    return has_started ? EXIT_CLEAN : EXIT_TOOL_FAILED;
}
