/* `heapwarden run`: starts a command under the tracer, and then behaves towards its own parent as the command
 * does. */
#include <sys/wait.h>

#include "base/log.h"
#include "cli/child.h"
#include "cli/job_control.h"
#include "cli/session.h"
#include "cli/signal_relay.h"
#include "trace/command_signals.h"

/* How `run` itself is to end. */
struct ending {
    int exit_status;
    bool is_interrupted; /* it is to die of SIGINT instead */
};

/* Traces until the command ends or --duration is over. Returns whether the command has ended. */
static bool trace_command(struct session *session, const struct signal_relay *relay)
{
    session->wake_fd = signal_relay_end_fd(relay);
    session_start_clock(session);
    while (!session_has_reached_limit(session))
        if (session_step(session))
            return true;
    return false;
}

static struct ending choose_ending(const struct session *session, bool is_report_written, int wait_status)
{
    long error_exitcode = session->reporter.options->error_exitcode;
    if (!is_report_written)
        return (struct ending){.exit_status = EXIT_RUN_FAILED};
    if (error_exitcode >= 0 && reporter_has_errors(&session->reporter))
        return (struct ending){.exit_status = (int)error_exitcode};
    if (!WIFSIGNALED(wait_status))
        return (struct ending){.exit_status = WEXITSTATUS(wait_status)};
    /* A shell ends its script at Ctrl+C only if the command has died of SIGINT. For any other signal, scripts
     * rely on the exit status that the manual gives. */
    int number = WTERMSIG(wait_status);
    return (struct ending){.exit_status = EXIT_SIGNALLED + number, .is_interrupted = number == SIGINT};
}

/* Lets the child, whose probes are in place, run to its end, and writes the report. */
static struct ending supervise(struct session *session, struct child *child)
{
    struct signal_log log = tracer_log_signals(session->tracer, (uint32_t)child->pid);
    struct signal_relay *relay = signal_relay_start(child->pid, log);
    if (!relay)
        return (struct ending){.exit_status = EXIT_RUN_FAILED};
    child_release(child);
    session_note_command(session, (uint32_t)child->pid);

    int wait_status = 0;
    bool has_ended = trace_command(session, relay);
    if (has_ended) {
        wait_status = signal_relay_finish(relay);
        tracer_note_survivors(session->tracer);
    }
    bool is_report_written = session_finish(session);
    /* After --duration the command goes on untraced, and still gets its signals. */
    if (!has_ended)
        wait_status = signal_relay_finish(relay);
    return choose_ending(session, is_report_written, wait_status);
}

static struct ending trace_child(struct child *child, const struct options *options)
{
    struct ending ending = {.exit_status = EXIT_RUN_FAILED};
    struct session session;
    if (session_open(&session, options) &&
        tracer_launch(session.tracer, (uint32_t)child->pid, child->program, options->operands.items))
        ending = supervise(&session, child);
    session_close(&session);
    return ending;
}

int command_run(const struct options *options)
{
    if (!options->operands.count) {
        log_error("run needs a command: heapwarden run -- CMD...");
        return EXIT_RUN_FAILED;
    }
    struct child child;
    struct ending ending = {.exit_status = child_start(&child, options->operands.items, options->user)};
    if (ending.exit_status == EXIT_CLEAN)
        ending = trace_child(&child, options);
    child_free(&child);
    if (ending.is_interrupted)
        job_die_of_interrupt();
    return ending.exit_status;
}
