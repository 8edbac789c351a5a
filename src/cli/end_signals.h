/* The signals with which a user ends a command: SIGINT, SIGTERM and SIGHUP. A live command takes them through
 * a signalfd, so that it can detach and write its report first. */
#pragma once

/* Blocks them, and returns a nonblocking signalfd for them, which the caller closes. It also ignores SIGPIPE
 * and SIGXFSZ: a closed pipe or a full quota is then a write error, and does not end the detection. */
int end_signals_open(void);
/* Takes one pending signal, and returns its number, or 0 if there is none. */
int end_signals_take(int signal_fd);
