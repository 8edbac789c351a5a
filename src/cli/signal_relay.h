/* Passes the signals that `run` receives on to its command, so that each arrives there exactly once.
 *
 * The command stays in our process group and cgroup. So a signal from the terminal, from killpg() or from a
 * service manager reaches both of us, and must not be passed on, while one for our PID alone must be. The
 * receiver cannot tell those apart, but the signal log shows what was sent to either process. A signal of
 * ours has a *twin* if the same sender sent the same signal to the command at about the same time. One that
 * has no twin after a short wait is passed on.
 *
 * The relay has a thread of its own, because the tracer can be busy for many seconds. That thread also stops
 * `run` while the command is stopped. Every signal must be blocked in every thread, as child_start() leaves
 * them. */
#pragma once

#include <sys/types.h>

#include "probe/signal_log.h"

struct signal_relay;

/* `command` is a child of this process. Logs a failure, and then returns NULL. */
struct signal_relay *signal_relay_start(pid_t command, struct signal_log log);
/* A descriptor that becomes readable when the command has ended. It stays the relay's. */
int signal_relay_end_fd(const struct signal_relay *relay);

struct command_end {
    int wait_status;       /* as waitpid() gives it */
    bool was_asked_to_end; /* we have received one of the signals below */
};

/* Waits for the command to end, reaps it and frees the relay. */
struct command_end signal_relay_finish(struct signal_relay *relay);

/* Whether the user or a service manager sends this signal to end a job. */
bool signal_ends_job(int number);
