/* The process in which `run` executes its command.
 *
 * It is forked before the tracer changes its own limits, priority or signals, so that the command starts as
 * it would untraced. It then waits, before its exec, until its probes are in place and it is released. */
#pragma once

#include "base/memory.h"

struct child {
    int pid;       /* -1 if the fork has not happened */
    int socket;    /* on which the child waits; -1 once it has been released */
    char *program; /* the file that it will execute */
};

/* Forks the child, which becomes `user`, or with NULL whoever called sudo. Returns 0, or the exit status for
 * a failure that it has logged. Call child_free() either way.
 *
 * From the fork on, the caller has every signal blocked. The command gets the mask that the caller had. */
int child_start(struct child *child, char **arguments, const char *user);
/* Lets the child execute its program. The caller must then reap it. */
void child_release(struct child *child);
/* A child that was never released ends without running anything, and is reaped here. */
void child_free(struct child *child);
