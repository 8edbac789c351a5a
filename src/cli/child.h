/* The process in which `run` executes its command.
 *
 * It gets back the limits, the priority and the signals that the tracer has changed for itself, so that the
 * command starts as it would untraced. It then waits, before its exec, until its probes are in place and it
 * is released. */
#pragma once

#include <signal.h>
#include <sys/resource.h>

#include "base/memory.h"

/* What heapwarden itself was started with. */
struct inherited_state {
    sigset_t blocked_signals, ignored_signals;
    struct rlimit open_files;
    int niceness;
};

/* To be called before anything has changed those. */
struct inherited_state inherited_state_read(void);

/* Finds the file for a command's first word, as a shell does. Returns 0 or an errno. `*found` is from malloc,
 * and may be set in either case. */
int child_find_program(const char *name, char **found);

struct child {
    int pid;       /* -1 if the fork has not happened */
    int socket;    /* on which the child waits; -1 once it has been released */
    char *program; /* the file that it will execute */
};

/* Forks the child, which becomes `user`, or with NULL whoever called sudo. Returns 0, or the exit status for
 * a failure that it has logged. Call child_free() either way.
 *
 * From the fork on, the caller has every signal blocked. */
int child_start(struct child *child, char **arguments, const char *user,
                const struct inherited_state *inherited);
/* Lets the child execute its program. The caller must then reap it. */
void child_release(struct child *child);
/* A child that was never released ends without running anything, and is reaped here. */
void child_free(struct child *child);
