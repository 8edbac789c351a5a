#include "cli/traced_run.h"

#include <sys/wait.h>

#include "cli/signal_relay.h"
#include "trace/command_signals.h"

static void tell_observer(const struct traced_run *run, const struct session *session)
{
    if (run->observe)
        run->observe(run->context, &session->reporter);
}

/* Traces until the command ends or --duration is over. Returns whether the command has ended. */
static bool trace_command(const struct traced_run *run, struct session *session,
                          const struct signal_relay *relay)
{
    session->wake_fd = signal_relay_end_fd(relay);
    session_start_clock(session);
    while (!session_has_reached_limit(session)) {
        if (session_step(session))
            return true;
        tell_observer(run, session);
    }
    return false;
}

static struct run_ending choose_ending(const struct session *session, int wait_status)
{
    long error_exitcode = session->reporter.options->error_exitcode;
    if (error_exitcode >= 0 && reporter_has_errors(&session->reporter))
        return (struct run_ending){.exit_status = (int)error_exitcode};
    if (!WIFSIGNALED(wait_status))
        return (struct run_ending){.exit_status = WEXITSTATUS(wait_status)};
    /* A shell ends its script at Ctrl+C only if the command has died of SIGINT. For any other signal, scripts
     * rely on the exit status that the manual gives. */
    int number = WTERMSIG(wait_status);
    return (struct run_ending){.exit_status = EXIT_SIGNALLED + number, .is_interrupted = number == SIGINT};
}

/* Lets the child, whose probes are in place, run to its end, and writes the report. */
static struct run_ending supervise(const struct traced_run *run, struct session *session, struct child *child)
{
    struct signal_log log = tracer_log_signals(session->tracer, (uint32_t)child->pid);
    struct signal_relay *relay = signal_relay_start(child->pid, log);
    if (!relay)
        return (struct run_ending){.exit_status = EXIT_RUN_FAILED};
    child_release(child);
    session_note_command(session, (uint32_t)child->pid);

    struct command_end end = {0};
    bool has_ended = trace_command(run, session, relay);
    if (has_ended) {
        end = signal_relay_finish(relay);
        tracer_note_survivors(session->tracer);
    }
    bool is_report_written = session_finish(session);
    tell_observer(run, session);
    /* After --duration the command goes on untraced, and still gets its signals. */
    if (!has_ended)
        end = signal_relay_finish(relay);
    if (!is_report_written)
        return (struct run_ending){.exit_status = EXIT_RUN_FAILED};
    struct run_ending ending = choose_ending(session, end.wait_status);
    ending.has_report = true;
    ending.was_asked_to_end = end.was_asked_to_end;
    return ending;
}

static struct run_ending trace_child(const struct traced_run *run, struct child *child)
{
    struct run_ending ending = {.exit_status = EXIT_RUN_FAILED};
    struct session session;
    if (session_open(&session, run->options) &&
        tracer_launch(session.tracer, (uint32_t)child->pid, child->program, run->options->operands.items))
        ending = supervise(run, &session, child);
    session_close(&session);
    return ending;
}

struct run_ending traced_run_execute(const struct traced_run *run)
{
    const struct options *options = run->options;
    struct child child;
    struct run_ending ending = {
        .exit_status = child_start(&child, options->operands.items, options->user, run->inherited)};
    if (ending.exit_status == EXIT_CLEAN)
        ending = trace_child(run, &child);
    child_free(&child);
    return ending;
}
