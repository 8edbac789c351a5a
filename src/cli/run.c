#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/child.h"
#include "cli/session.h"

/* Returns whether the child has ended. A signal from the terminal has reached it already. */
static bool handle_signal(const struct child *child, const struct signalfd_siginfo *signal, int *status)
{
    if (signal->ssi_signo == SIGCHLD)
        return waitpid(child->pid, status, WNOHANG) == child->pid;
    if (signal->ssi_code != SI_KERNEL && signal->ssi_pid != (uint32_t)child->pid)
        kill(child->pid, (int)signal->ssi_signo);
    return false;
}

static int supervise(struct session *session, const struct child *child)
{
    struct signalfd_siginfo signal;
    int status = 0;
    bool has_ended = false;
    session_note_command(session, (uint32_t)child->pid);
    session_start_clock(session);
    while (!has_ended && !session_is_over_time(session))
        has_ended = session_step(session, &signal) && handle_signal(child, &signal, &status);
    if (has_ended)
        tracer_note_survivors(session->tracer);
    bool is_written = session_finish(session);
    while (!has_ended) {
        poll(&(struct pollfd){session->signals, POLLIN, 0}, 1, -1);
        has_ended = read(session->signals, &signal, sizeof(signal)) == sizeof(signal) &&
                    handle_signal(child, &signal, &status);
    }

    long error_exitcode = session->reporter.options->error_exitcode;
    if (!is_written)
        return EXIT_RUN_FAILED;
    if (error_exitcode >= 0 && reporter_has_errors(&session->reporter))
        return (int)error_exitcode;
    return WIFSIGNALED(status) ? EXIT_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}

int command_run(const struct options *options)
{
    if (!options->operands.count) {
        log_error("run needs a command: heapwarden run -- CMD...");
        return EXIT_RUN_FAILED;
    }
    struct child child;
    int status = child_start(&child, options->operands.items, options->user);
    /* If our parent left it ignored, the kernel would reap the child and keep its status. */
    signal(SIGCHLD, SIG_DFL);
    if (!status) {
        struct session session;
        status = EXIT_RUN_FAILED;
        if (session_open(&session, options) &&
            tracer_launch(session.tracer, (uint32_t)child.pid, child.program, options->operands.items)) {
            child_release(&child);
            status = supervise(&session, &child);
        }
        session_close(&session);
    }
    child_free(&child);
    return status;
}
