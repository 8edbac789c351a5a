/* Giving breakpoints to a process that is already running.
 *
 * The breakpoints go in one by one, and BPF would see frees without their allocations meanwhile. So BPF has
 * the process as withdrawn, and ignores its calls, until all of them are in. */
#pragma once

#include "trace/tracer.h"

/* The `attach` hook. A process that has a hazard stays withdrawn, which is a failure only for the agent. */
struct attach_failure tracee_attach_breakpoints(struct tracer *tracer, struct tracee *tracee);
/* For a withdrawn process that has started a new program: gives it breakpoints, if that proves safe. */
void tracee_retry_breakpoints(struct tracer *tracer, struct tracee *tracee);
/* Tells the model of each thread, and whether that may be inside an allocator: a call that began before the
 * breakpoints were there ends unseen. */
void tracee_announce_threads(struct tracer *tracer, struct tracee *tracee);
