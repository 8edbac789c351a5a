/* The activity that gives the stack of a library's worker thread to the call that it works for.
 *
 * A *worker's* stack has no code of the user's own, so it names no line. It is joined to the stack of the
 * *call*, with the remark FRAME_WORKER between the two. That call is found in one of two ways:
 *
 * - The thread that opens an OpenMP region works in it too. So its own records show the call.
 * - Otherwise it is a thread that sleeps inside the worker's library, below code of the user's own. Records
 *   are read a little later than they are made, so the thread must have been there before and after.
 *
 * If several calls fit, or none, the stack stays as it is. */
#pragma once

#include "trace/tracer.h"

struct waiting_call_parameters {
    bool looks_at_threads; /* allows the second way, which may take a tenth of the tracer's time */
};

void waiting_calls_add(struct tracer *tracer, struct waiting_call_parameters parameters);
/* Call this with the stack of each record that takes memory, whatever its thread. Returns the stack to
 * report. It needs no activity, and without one changes nothing. */
uint32_t waiting_calls_complete(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                uint32_t stack);
