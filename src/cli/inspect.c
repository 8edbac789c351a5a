#include "base/log.h"
#include "cli/examination.h"
#include "cli/session.h"
#include "examine/core_exam.h"

/* As long as the most patient detector waits, and a little more. */
#define TIMEOUTS_TO_WAIT 3.5

/* One snapshot finds the threads that may be stuck. Only time can tell that they are, so we stay while there
 * are any. */
static void watch_suspects(struct session *session)
{
    uint64_t timeout = session->reporter.options->hang_timeout;
    uint64_t limit = (uint64_t)(TIMEOUTS_TO_WAIT * (double)timeout) + SECOND / 2;
    bool has_told = false;
    const struct analysis *analysis = session->reporter.analysis;
    tracer_show_threads(session->tracer);
    uint64_t start = clock_now();
    session_start_clock(session);
    while (session_continue(session) &&
           (tracer_has_suspects(session->tracer) ||
            (analysis->has_family_suspects && !analysis->findings.in_order.count &&
             clock_now() - start < timeout + SECOND)) &&
           clock_now() - start < limit) {
        if (!has_told && clock_now() - start > SECOND / 2) {
            log_note("some threads may be stuck; watching them for %g s or more", (double)timeout / SECOND);
            has_told = true;
        }
    }
}

static int inspect_core(const struct options *options)
{
    struct examination examination;
    int status = EXIT_TOOL_FAILED;
    if (examination_open(&examination, options, 0)) {
        core_examine(&examination.examiner, examination.reporter.analysis->model, examination.core,
                     options->hang_timeout);
        status = examination_finish(&examination);
    }
    examination_close(&examination);
    return status;
}

int command_inspect(const struct options *options)
{
    if (options->core)
        return inspect_core(options);
    u32_vec pids = {0};
    int status = EXIT_TOOL_FAILED;
    if (options->sysroot || options->debug_directories.count) {
        log_error("--sysroot and --debug-dir are for a core file; add --core FILE, or leave them out");
    } else if (options->operands.count != 1 && !options->container) {
        log_error("inspect needs one PID: heapwarden inspect PID, or heapwarden inspect --core FILE");
    } else if (options_parse_pids(options, &pids)) {
        struct session session;
        bool ok = session_open(&session, options);
        vec_each(pid, &pids)
            ok = ok && tracer_observe_family(session.tracer, *pid);
        if (ok) {
            session_note_command(&session, pids.items[0]);
            watch_suspects(&session);
            status = session_finish(&session) ? reporter_exit_status(&session.reporter) : EXIT_TOOL_FAILED;
        }
        session_close(&session);
    }
    vec_free(&pids);
    return status;
}
