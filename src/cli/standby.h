/* The agent's worker for an escalation. Commands come on stdin, each ending in a NUL:
 *
 *   expect ROOT PATH   probe this file ahead; ROOT is one of the agent's descriptors
 *   trace PID
 *   settle             only asks for an answer
 *
 * It answers among its findings with a `status` record, once the recording has all that came before. */
#pragma once

#include "cli/session.h"

/* Until a signal comes. Returns the exit status. */
int standby_serve(struct session *session);
