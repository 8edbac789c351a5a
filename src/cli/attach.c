#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/session.h"

/* A process can join a cgroup without being anybody's child. */
#define RESCAN_INTERVAL (250 * MILLISECOND)

static void attach_to_scope(struct session *session, const char *cgroup)
{
    u32_vec pids = filter_list(&session->reporter.options->filter, cgroup);
    tracer_attach(session->tracer, &pids, false);
    vec_free(&pids);
}

/* For the agent, which writes to stdin the PID of each new instance of the program. Returns whether one came.
 */
static bool take_instances(struct session *session, int timeout_ms)
{
    u32_vec pids = {0};
    poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, timeout_ms);
    for (uint32_t pid; read(STDIN_FILENO, &pid, sizeof(pid)) == sizeof(pid);)
        vec_push(&pids, pid);
    tracer_attach(session->tracer, &pids, false);
    bool is_any = pids.count;
    vec_free(&pids);
    return is_any;
}

static int stand_by(struct session *session)
{
    enum {
        WAIT_MS = 200
    };
    bool has_begun = false;
    tracer_expect_program(session->tracer, session->reporter.options->standby);
    session_start_clock(session);
    do {
        has_begun |= take_instances(session, has_begun ? 0 : WAIT_MS);
        session->is_hurried = !has_begun;
    } while (session_continue(session) && (!has_begun || tracer_traced_count(session->tracer)));
    return session_finish(session) ? EXIT_CLEAN : EXIT_TOOL_FAILED;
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
    if (!is_worker)
        log_note("tracing %zu process%s; Ctrl+C stops", count, count == 1 ? "" : "es");
    session_start_clock(session);
    vec_each(pid, pids)
        if (!is_worker)
            tracer_observe_family(session->tracer, *pid);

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
            (options->standby != NULL) !=
        1) {
        log_error("attach needs exactly one of: PIDs, --cgroup PATH, --all");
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
            status = options->standby ? stand_by(&session) : trace(&session, &pids, cgroup);
        session_close(&session);
    }
    free(cgroup);
    vec_free(&pids);
    return status;
}
