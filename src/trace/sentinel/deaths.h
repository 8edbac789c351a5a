/* The sentinel's activity for a crash or an out-of-memory kill.
 *
 * The process is gone before we hear of it, so BPF sends all that /proc would have told us, in this order:
 *
 *     HW_PROCESS_CONTEXT             its name, parent, cgroup, arguments and environment
 *     HW_CODE_AREA ...               its files of code, from which its image is built anew
 *     HW_CRASH or HW_OUT_OF_MEMORY   the death itself
 *
 * It needs the activities of processes.h and growth.h in the list. */
#pragma once

#include "trace/sentinel.h"
#include "trace/tracer.h"

void sentinel_deaths_add(struct tracer *tracer, struct sentinel_hooks hooks);
