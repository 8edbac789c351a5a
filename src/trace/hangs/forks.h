/* The activity that follows calls of fork through their probes.
 *
 * A child has only the thread that forked. The others are *absent*, and whatever they held stays held there
 * for good. So if the process has other threads, the forking one is paused while we take a snapshot of them,
 * and the child's tracee gets the list. It needs the activity of hang_monitor.h in the list. */
#pragma once

#include "trace/tracer.h"

void forks_add(struct tracer *tracer);
