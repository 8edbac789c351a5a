/* `heapwarden inspect`: shows where the threads of a process and its descendants wait, and finds hangs among
 * them. With --core it explains a core file. It sets no probe. */
#include "base/log.h"
#include "cli/examination.h"
#include "cli/session.h"
#include "cli/target_options.h"
#include "examine/core_exam.h"

/* The slowest detector waits for three hang timeouts. This and the margin leave it time to report. */
#define HANG_TIMEOUTS_TO_WAIT 3.5
#define WAIT_MARGIN (SECOND / 2)
/* A hang between processes is reported after one timeout. */
#define FAMILY_WAIT_MARGIN SECOND
/* A user who has waited this long is told why. */
#define NOTICE_DELAY (SECOND / 2)

/* Whether watching for longer could still show a hang. */
static bool is_worth_watching(const struct session *session, uint64_t elapsed)
{
    const struct analysis *analysis = session->reporter.analysis;
    uint64_t timeout = session->reporter.options->hang_timeout;
    bool has_finding = analysis->findings.in_order.count > 0;
    if (!has_finding && tracer_has_unsettled_job(session->tracer))
        return true;
    if (elapsed >= (uint64_t)(HANG_TIMEOUTS_TO_WAIT * (double)timeout) + WAIT_MARGIN)
        return false;
    if (tracer_has_suspects(session->tracer))
        return true;
    return analysis->has_family_suspects && !has_finding && elapsed < timeout + FAMILY_WAIT_MARGIN;
}

/* Whoever sits at a terminal can read the stacks meanwhile, and will find the verdict at the bottom of the
 * screen. A file is read from its top, so there the stacks wait for the verdict. */
static void announce_wait(struct reporter *reporter)
{
    log_note(
        "the verdict is still being sought: some threads may be stuck, so they are watched for %g s or more",
        (double)reporter->options->hang_timeout / SECOND);
    if (text_can_redraw(&reporter->text))
        reporter_show_listings(reporter);
}

/* One snapshot shows which threads may be stuck. Only time can tell that they are, so this stays while there
 * are any. */
static void watch_suspects(struct session *session)
{
    tracer_show_threads(session->tracer);
    uint64_t started_at = clock_now();
    bool has_told_user = false;
    session_start_clock(session);
    while (session_continue(session)) {
        uint64_t elapsed = clock_now() - started_at;
        if (!is_worth_watching(session, elapsed))
            return;
        if (!has_told_user && elapsed > NOTICE_DELAY) {
            announce_wait(&session->reporter);
            has_told_user = true;
        }
    }
}

static bool observe_families(struct tracer *tracer, const u32_vec *pids)
{
    vec_each(pid, pids)
        if (!tracer_observe_family(tracer, *pid))
            return false;
    return true;
}

static int inspect_processes(const struct options *options, const u32_vec *pids)
{
    struct session session;
    int status = EXIT_TOOL_FAILED;
    if (session_open(&session, options) && observe_families(session.tracer, pids)) {
        session_note_command(&session, pids->items[0]);
        watch_suspects(&session);
        status = session_finish_with_status(&session);
    }
    session_close(&session);
    return status;
}

static int inspect_core(const struct options *options)
{
    struct examination examination;
    int status = EXIT_TOOL_FAILED;
    if (examination_open(&examination, options, 0)) {
        core_examine(
            &examination.examiner, examination.reporter.analysis->model, examination.core,
            (struct core_options){.hang_timeout = options->hang_timeout, .shows_locals = options->locals});
        status = examination_finish(&examination);
    }
    examination_close(&examination);
    return status;
}

int command_inspect(const struct options *options)
{
    if (options->core)
        return inspect_core(options);
    if (options->sysroot || options->debug_directories.count) {
        log_error("--sysroot and --debug-dir are for a core file; add --core FILE, or leave them out");
        return EXIT_TOOL_FAILED;
    }
    if (options->operands.count != 1 && !options->container) {
        log_error("inspect needs one PID or name: heapwarden inspect PID, or heapwarden inspect --core FILE");
        return EXIT_TOOL_FAILED;
    }
    u32_vec pids = {0};
    int status = EXIT_TOOL_FAILED;
    if (options_find_pids(options, &pids))
        status = inspect_processes(options, &pids);
    vec_free(&pids);
    return status;
}
