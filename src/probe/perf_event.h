/* perf_event_open(2), for which libc has no wrapper. Each function returns a descriptor that the caller
 * closes, or -1 with errno set. */
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/files.h"

/* For one thread on any CPU. A tid of 0 is the calling thread. */
static inline int perf_event_open(struct perf_event_attr attr, uint32_t tid)
{
    attr.size = sizeof(attr);
    return descriptor_checked((int)syscall(SYS_perf_event_open, &attr, tid, -1, -1, PERF_FLAG_FD_CLOEXEC));
}

/* For all threads on one CPU, or for those in the cgroup whose directory is open as `cgroup`, unless that is
 * -1. */
static inline int perf_event_open_on_cpu(struct perf_event_attr attr, int cpu, int cgroup)
{
    attr.size = sizeof(attr);
    unsigned long flags = PERF_FLAG_FD_CLOEXEC;
    if (cgroup >= 0)
        flags |= PERF_FLAG_PID_CGROUP;
    return descriptor_checked((int)syscall(SYS_perf_event_open, &attr, cgroup, cpu, -1, flags));
}

/* An event that counts nothing, and is not inherited. */
static inline int perf_event_open_dummy(uint32_t tid)
{
    return perf_event_open(
        (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY}, tid);
}
