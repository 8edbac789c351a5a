/* The first events about a session on this host, and about a process. */
#pragma once

#include "model/emitter.h"
#include "target/processes.h"

/* Fills in the host and the start, by the wall clock. */
void emit_session_here(struct emitter *emitter, struct event session, uint64_t started_at);
void emit_process(struct emitter *emitter, uint32_t pid, const char *name, uint32_t parent);
