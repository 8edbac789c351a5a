/* `heapwarden attach`: traces processes that are running already. They are given by their PIDs, or by a
 * *scope*: a cgroup or the whole host. The agent's workers run this command too. */
#include <sys/prctl.h>

#include "base/log.h"
#include "cli/checkpoints.h"
#include "cli/target_options.h"
#include "cli/worker_commands.h"

/* A process can join a scope without being the child of one that is traced, so the scope is listed again. */
#define RESCAN_INTERVAL (250 * MILLISECOND)

struct selection {
    u32_vec pids;
    bool has_scope;
    char *cgroup; /* the scope's directory, or NULL for the host */
};

/* Logs what is wrong. The selection must be freed either way. */
static bool read_selection(struct selection *selection, const struct options *options)
{
    *selection = (struct selection){.has_scope = options->cgroup || options->all};
    const bool ways[] = {options->operands.count > 0, options->container != NULL, options->cgroup != NULL,
                         options->all, options->takes_commands};
    size_t ways_given = 0;
    for (size_t i = 0; i < COUNT_OF(ways); i++)
        ways_given += ways[i];
    if (ways_given != 1) {
        log_error("attach needs exactly one of: PIDs, --container ID, --cgroup PATH, --all");
        return false;
    }
    if (!options->cgroup)
        return options_find_pids(options, &selection->pids);
    selection->cgroup = options_find_cgroup(options);
    return selection->cgroup != NULL;
}

static void free_selection(struct selection *selection)
{
    vec_free(&selection->pids);
    free(selection->cgroup);
}

/* Passes over those that are traced already. */
static void attach_to_scope(struct session *session, const struct selection *selection)
{
    u32_vec pids = filter_list(&session->reporter.options->filter, selection->cgroup);
    tracer_attach(session->tracer, &pids, /*must_succeed=*/false);
    vec_free(&pids);
}

/* Takes up the present descendants of the named processes, and tells the user that tracing has begun. */
static void attach_to_families(struct session *session, const u32_vec *pids)
{
    if (!session->reporter.options->no_children) {
        vec_each(pid, pids)
            tracer_attach_descendants(session->tracer, *pid);
    }
    size_t count = tracer_traced_count(session->tracer);
    /* Those that are not traced can still be part of a hang. */
    vec_each(pid, pids)
        tracer_observe_family(session->tracer, *pid);
    if (pids->count)
        session_note_command(session, pids->items[0]);
    log_note("tracing %zu process%s; Ctrl+C stops", count, count == 1 ? "" : "es");
}

/* A scope may be empty for a while, so only a signal or a limit ends this. */
static void follow_scope(struct session *session, const struct selection *selection)
{
    uint64_t next_scan = clock_now() + RESCAN_INTERVAL;
    while (session_continue(session)) {
        if (clock_now() < next_scan)
            continue;
        attach_to_scope(session, selection);
        next_scan = clock_now() + RESCAN_INTERVAL;
    }
}

static void follow_until_all_have_ended(struct session *session)
{
    while (session_continue(session) && tracer_traced_count(session->tracer) > 0)
        continue;
}

/* Returns the exit status. */
static int trace_selection(struct session *session, const struct selection *selection)
{
    /* A window samples one process, without its family. It is no error if that has ended meanwhile. */
    bool is_window = session->reporter.options->is_worker;
    if (!tracer_attach(session->tracer, &selection->pids, !is_window))
        return EXIT_TOOL_FAILED;
    if (selection->has_scope)
        attach_to_scope(session, selection);
    if (!is_window)
        attach_to_families(session, &selection->pids);

    session_start_clock(session);
    if (session->reporter.options->has_checkpoints)
        return checkpoints_serve(session);
    if (selection->has_scope)
        follow_scope(session, selection);
    else
        follow_until_all_have_ended(session);
    return session_finish_with_status(session);
}

static int run_session(const struct options *options, const struct selection *selection)
{
    struct session session;
    int status;
    if (!session_open(&session, options))
        status = EXIT_TOOL_FAILED;
    else if (options->takes_commands)
        status = worker_commands_serve(&session);
    else
        status = trace_selection(&session, selection);
    session_close(&session);
    return status;
}

int command_attach(const struct options *options)
{
    /* The agent knows tracers by their name, and the kernel has named a worker after /proc/self/exe. */
    if (options->is_worker)
        prctl(PR_SET_NAME, "heapwarden");
    struct selection selection;
    int status = EXIT_TOOL_FAILED;
    if (read_selection(&selection, options))
        status = run_session(options, &selection);
    free_selection(&selection);
    return status;
}
