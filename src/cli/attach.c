#include <sys/prctl.h>

#include "base/log.h"
#include "cli/worker_commands.h"

/* A process can join a cgroup without being anybody's child. */
#define RESCAN_INTERVAL (250 * MILLISECOND)

static void attach_to_scope(struct session *session, const char *cgroup)
{
    u32_vec pids = filter_list(&session->reporter.options->filter, cgroup);
    tracer_attach(session->tracer, &pids, false);
    vec_free(&pids);
}

static int trace(struct session *session, const u32_vec *pids, const char *cgroup)
{
    bool has_scope = cgroup || session->reporter.options->all;
    bool is_worker = session->reporter.options->is_worker;
    if (!tracer_attach(session->tracer, pids, !is_worker))
        return EXIT_TOOL_FAILED;
    if (has_scope)
        attach_to_scope(session, cgroup);
    vec_each(pid, pids)
        if (!is_worker && !session->reporter.options->no_children)
            tracer_attach_descendants(session->tracer, *pid);
    size_t count = tracer_traced_count(session->tracer);
    vec_each(pid, pids)
        if (!is_worker)
            tracer_observe_family(session->tracer, *pid);
    if (!is_worker && pids->count)
        session_note_command(session, pids->items[0]);
    if (!is_worker)
        log_note("tracing %zu process%s; Ctrl+C stops", count, count == 1 ? "" : "es");
    session_start_clock(session);

    uint64_t next_scan = clock_now() + RESCAN_INTERVAL;
    while (session_continue(session) && (has_scope || tracer_traced_count(session->tracer))) {
        if (has_scope && clock_now() >= next_scan) {
            attach_to_scope(session, cgroup);
            next_scan = clock_now() + RESCAN_INTERVAL;
        }
    }
    return session_finish(session) ? reporter_exit_status(&session->reporter) : EXIT_TOOL_FAILED;
}

static bool check_scope(const struct options *options, char **cgroup)
{
    if ((options->operands.count > 0) + (options->cgroup != NULL) + options->all +
            (options->container != NULL) + options->takes_commands !=
        1) {
        log_error("attach needs exactly one of: PIDs, --container ID, --cgroup PATH, --all");
        return false;
    }
    return !options->cgroup || (*cgroup = options_cgroup(options));
}

int command_attach(const struct options *options)
{
    u32_vec pids = {0};
    char *cgroup = NULL;
    int status = EXIT_TOOL_FAILED;
    /* The agent knows tracers by their name, and the kernel has called this one "exe". */
    if (options->is_worker)
        prctl(PR_SET_NAME, "heapwarden");
    if (check_scope(options, &cgroup) && options_parse_pids(options, &pids)) {
        struct session session;
        if (session_open(&session, options))
            status =
                options->takes_commands ? worker_commands_serve(&session) : trace(&session, &pids, cgroup);
        session_close(&session);
    }
    free(cgroup);
    vec_free(&pids);
    return status;
}
