/* The activity that follows the rare calls which the detectors of hangs and of risky forks need to know of:
 * the start of a thread, the first use of CUDA, a dlopen, and *initializers*. Those are the routines that run
 * only once: under pthread_once, for a static local, or as a library's constructors. */
#pragma once

#include "trace/tracer.h"

void runtime_calls_add(struct tracer *tracer);
/* An exception or a cancellation ends an initializer without passing a probe, but resets its word. This reads
 * the word of each that the model has as running in that process, and ends those. It needs no activity. */
void runtime_calls_end_abandoned_initializers(struct tracer *tracer, struct target *memory);
