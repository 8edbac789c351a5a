/* Turning the probes on malloc, free and their kin on and off, in a session that has its other probes all the
 * time. It concerns all of the session's processes. To the model, a start is like an attach: it knows only
 * the blocks that come later. At a stop it forgets them all.
 *
 * Call the last two from a `caught_up` hook, so that the model knows of every process. */
#pragma once

#include "trace/tracer.h"

/* For a plan: the session begins without those probes. */
void heap_probes_leave_out(struct tracer *tracer);
void heap_probes_start(struct tracer *tracer);
void heap_probes_stop(struct tracer *tracer);
