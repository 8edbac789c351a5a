/* perf's software event for page faults, with our program on it. */
#pragma once

#include "base/files.h"
#include "probe/kernel.h"

/* In a process's threads and all that they start. Adds the descriptors to `events`. errno says why not. */
bool fault_events_open(const struct kernel *kernel, uint32_t pid, fd_vec *events);
/* The same for a cgroup's directory, or with NULL for the host. */
bool fault_events_open_on_cpus(const struct kernel *kernel, const char *cgroup, fd_vec *events);
uint64_t fault_events_count(const fd_vec *events);
void fault_events_enable(const fd_vec *events, bool is_enabled);
