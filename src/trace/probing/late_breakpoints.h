/* Giving breakpoints to a process that is already running, and that BPF has as withdrawn. */
#pragma once

#include "trace/tracer.h"

/* The caller has found no hazard. If one shows afterwards, the process is withdrawn again. On failure errno
 * says what went wrong. */
bool tracee_set_breakpoints(struct tracer *tracer, struct tracee *tracee);
/* Tells the model of each thread, and whether that may be inside an allocator: a call that began before the
 * breakpoints were there ends unseen. */
void tracee_announce_threads(struct tracer *tracer, struct tracee *tracee);
/* Both of those, for a withdrawn process that has started a new program, if that proves safe. */
void tracee_retry_breakpoints(struct tracer *tracer, struct tracee *tracee);
