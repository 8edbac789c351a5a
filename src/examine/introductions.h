/* Emits the event that opens a session, and the one that must come before any other about a process. */
#pragma once

#include "model/emitter.h"
#include "target/processes.h"

/* Emits `session`, an EVENT_SESSION, after filling in this host's name and the start. `started_at` is by the
 * wall clock. */
void emit_session_here(struct emitter *emitter, struct event session, uint64_t started_at);
/* Emits an EVENT_PROCESS. `parent` is a pid. */
void emit_process(struct emitter *emitter, uint32_t pid, const char *name, uint32_t parent);
