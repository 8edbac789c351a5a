/* The activity that keeps uprobes in the code of the traced processes.
 *
 * It probes each file as a process loads it or is about to exec it, while the thread is paused. It also puts
 * the probes into a running process at an attach, and takes them out at the end. Which functions get a probe
 * is decided in src/binary, and other activities handle the records that the probes send.
 *
 * It needs the activity of withdrawal.h before it in the list. */
#pragma once

#include "trace/tracer.h"

void probing_add(struct tracer *tracer);
/* Takes the probes out of files that were rewritten in place. To be called before code is loaded. */
void probing_check_rewrites(struct tracer *tracer);
