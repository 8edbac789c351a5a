/* A process with HEAPWARDEN_TRACE=off in its environment gets no probes from the agent. The sentinel still
 * watches it. */
#pragma once

#include "base/memory.h"

/* `environment` is in the form of /proc/PID/environ. */
bool environment_opts_out(const char *environment, size_t size);
/* False if its environment cannot be read. */
bool process_opts_out(uint32_t pid);
