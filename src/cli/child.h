/* The target of `run`. It is forked before we change anything about ourselves, so that it starts as it would
 * have without us, and waits until its probes are in place. */
#pragma once

#include "base/memory.h"

struct child {
    int pid;
    int gate;
    char *program;
};

/* `user` may be NULL. Returns 0, or the exit status for a failure that it has logged. */
int child_start(struct child *child, char **arguments, const char *user);
void child_release(struct child *child);
/* A child that was never released ends without running anything. */
void child_free(struct child *child);
