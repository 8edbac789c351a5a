#include "cli/job_control.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "target/processes.h"

#define STOPPED_POLL_INTERVAL (50 * MILLISECOND)

/* Lets a pending signal take its default action, and blocks it again if the process lives on. */
static void take_default_action(int number)
{
    sigset_t only_this;
    sigemptyset(&only_this);
    sigaddset(&only_this, number);
    signal(number, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &only_this, NULL);
    pthread_sigmask(SIG_BLOCK, &only_this, NULL);
}

static bool is_stopped(pid_t pid)
{
    struct process_status status;
    return process_read_status((uint32_t)pid, &status) && status.is_stopped;
}

/* Somebody may continue or kill the command alone. A stopped parent is not woken by that, so this helper
 * wakes it. The helper keeps at it until it is killed, as its first SIGCONT may come before the stop. */
static _Noreturn void continue_parent_with_command(pid_t parent, pid_t command)
{
    /* A session of its own keeps it out of a SIGSTOP for the group. */
    setsid();
    prctl(PR_SET_NAME, "heapwarden-wake");
    close_range(0, ~0U, 0);
    while (getppid() == parent) {
        if (!is_stopped(command))
            kill(parent, SIGCONT);
        clock_sleep(STOPPED_POLL_INTERVAL);
    }
    _exit(0);
}

pid_t job_stop_with_command(pid_t command, int stop_signal)
{
    pid_t self = getpid();
    pid_t helper = fork();
    if (helper == 0)
        continue_parent_with_command(self, command);
    /* Without the helper we might stay stopped for ever. */
    if (helper < 0)
        return -1;

    /* SIGSTOP cannot be blocked, and acts at once. */
    raise(stop_signal);
    if (stop_signal != SIGSTOP)
        take_default_action(stop_signal);

    kill(helper, SIGKILL);
    waitpid(helper, NULL, 0);
    return helper;
}

void job_die_of_interrupt(void)
{
    fflush(NULL);
    /* Being blocked, the signal stays pending until it is given its default action. */
    kill(getpid(), SIGINT);
    take_default_action(SIGINT);
}
