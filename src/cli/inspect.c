#include "base/log.h"
#include "cli/inspect_core.h"
#include "cli/session.h"

/* As long as the most patient detector waits, and a little more. */
#define TIMEOUTS_TO_WAIT 3.5

/* One snapshot finds the threads that may be stuck. Only time can tell that they are, so we stay while there
 * are any. */
static void watch_suspects(struct session *session)
{
    uint64_t timeout = session->reporter.options->hang_timeout, start = clock_now();
    uint64_t limit = (uint64_t)(TIMEOUTS_TO_WAIT * (double)timeout) + SECOND / 2;
    bool has_told = false;
    session_start_clock(session);
    while (session_continue(session) && tracer_has_suspects(session->tracer) && clock_now() - start < limit) {
        if (!has_told && clock_now() - start > SECOND / 2) {
            log_note("some threads may be stuck; watching them for %g s or more", (double)timeout / SECOND);
            has_told = true;
        }
    }
}

int command_inspect(const struct options *options)
{
    if (options->core)
        return inspect_core(options);
    u32_vec pids = {0};
    int status = EXIT_TOOL_FAILED;
    if (options->sysroot || options->debug_directories.count) {
        log_error("--sysroot and --debug-dir are for a core file; add --core FILE, or leave them out");
    } else if (options->operands.count != 1) {
        log_error("inspect needs one PID: heapwarden inspect PID, or heapwarden inspect --core FILE");
    } else if (options_parse_pids(options, &pids)) {
        struct session session;
        if (session_open(&session, options) && tracer_observe_family(session.tracer, pids.items[0])) {
            watch_suspects(&session);
            status = session_finish(&session) ? reporter_exit_status(&session.reporter) : EXIT_TOOL_FAILED;
        }
        session_close(&session);
    }
    vec_free(&pids);
    return status;
}
