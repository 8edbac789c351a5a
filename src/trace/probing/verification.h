/* Checking that a process really has its breakpoints. The kernel may leave one out or drop it, as it does for
 * a set-user-ID program, and says nothing. */
#pragma once

#include "trace/tracer.h"

/* Reads each breakpoint back through thread `tid`. Puts back those that are missing, and withdraws from the
 * process if that does not work. Either way, there is then a blind spot. */
void tracee_verify_probes(struct tracer *tracer, struct tracee *tracee, uint32_t tid);
