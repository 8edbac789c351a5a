/* perf's software event for page faults, with our BPF program on it. That samples the faults, to find the
 * stacks that make a process grow. The caller owns the descriptors, and the sampling ends when it closes
 * them. */
#pragma once

#include "base/files.h"
#include "probe/kernel.h"

/* Samples a process's threads, and all that they start. Adds the descriptors to `events`, even if it then
 * fails. A failure sets errno. */
bool fault_events_open(const struct kernel *kernel, uint32_t pid, fd_vec *events);
/* The same for the cgroup with this directory, or with NULL for the host. */
bool fault_events_open_on_cpus(const struct kernel *kernel, const char *cgroup, fd_vec *events);
/* Returns how many faults the events have counted together. */
uint64_t fault_events_count(const fd_vec *events);
void fault_events_enable(const fd_vec *events, bool is_enabled);
