/* Makes `run` stop and die as its command does, because the shell sees only `run`. A shell takes the terminal
 * back when its child stops, and leaves a loop only if its child has died of SIGINT.
 *
 * All signals must be blocked when these are called. */
#pragma once

#include <sys/types.h>

/* Stops this whole process with the signal that has stopped the command. Returns once either has been
 * continued. The result is the PID of a helper whose SIGCONT may now be pending, or -1. */
pid_t job_stop_with_command(pid_t command, int stop_signal);

/* Ends this process by SIGINT. It returns only in the first process of a PID namespace, which cannot kill
 * itself. */
void job_die_of_interrupt(void);
