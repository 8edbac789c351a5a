
#include "base/log.h"
#include "capture/processes.h"
#include "cli/session.h"

/* A process can join a cgroup without being anybody's child. */
#define RESCAN_INTERVAL (250 * MILLISECOND)

static void attach_to_scope(struct session *session, const char *cgroup)
{
    u32_vec pids = cgroup ? (u32_vec){0} : processes_all();
    if (cgroup)
        processes_in_cgroup(cgroup, &pids);
    capture_attach(session->capture, &pids, false);
    vec_free(&pids);
}

static int trace(struct session *session, const u32_vec *pids, const char *cgroup)
{
    bool has_scope = cgroup || session->reporter.options->all;
    if (!capture_attach(session->capture, pids, true))
        return EXIT_TOOL_FAILED;
    if (has_scope)
        attach_to_scope(session, cgroup);
    size_t count = capture_traced_count(session->capture);
    log_note("tracing %zu process%s; Ctrl+C stops", count, count == 1 ? "" : "es");
    session_start_clock(session);
    vec_each(pid, pids)
        capture_observe_family(session->capture, *pid);

    uint64_t next_scan = clock_now() + RESCAN_INTERVAL;
    while (session_continue(session) && (has_scope || capture_traced_count(session->capture))) {
        if (has_scope && clock_now() >= next_scan) {
            attach_to_scope(session, cgroup);
            next_scan = clock_now() + RESCAN_INTERVAL;
        }
    }
    return session_finish(session) ? reporter_exit_status(&session->reporter) : EXIT_TOOL_FAILED;
}

static bool check_scope(const struct options *options, char **cgroup)
{
    if ((options->operands.count > 0) + (options->cgroup != NULL) + options->all != 1) {
        log_error("attach needs exactly one of: PIDs, --cgroup PATH, --all");
        return false;
    }
    if (options->cgroup && !(*cgroup = cgroup_directory(options->cgroup))) {
        log_error("%s is not a cgroup; give a directory under /sys/fs/cgroup, or a name from /proc/PID/cgroup", options->cgroup);
        return false;
    }
    return true;
}

int command_attach(const struct options *options)
{
    u32_vec pids = {0};
    char *cgroup = NULL;
    int status = EXIT_TOOL_FAILED;
    if (check_scope(options, &cgroup) && options_parse_pids(options, &pids)) {
        struct session session;
        if (session_open(&session, options))
            status = trace(&session, &pids, cgroup);
        session_close(&session);
    }
    free(cgroup);
    vec_free(&pids);
    return status;
}
