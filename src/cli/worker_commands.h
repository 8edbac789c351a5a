/* The main loop of a worker that traces for an escalation: `attach --as-worker --take-commands`. It waits
 * with its BPF programs loaded, and attaches to the processes that the agent names. fleet/worker.h has the
 * commands.
 */
#pragma once

#include "cli/session.h"

/* Serves until a signal comes, and finishes the session. Returns the exit status. */
int worker_commands_serve(struct session *session);
