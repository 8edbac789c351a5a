/* Samples a Python process's GIL for the hang monitor. It costs a small read for each thread that is in a
 * timed wait on a futex, and needs no stack. */
#pragma once

#include "trace/hangs/stalls.h"
#include "trace/tracer.h"

/* `previous` is the process's last sample, or zeros. */
struct gil_sample gil_sample_take(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads,
                                  const struct gil_sample *previous);
