/* The system call that libc leaves out. */
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/files.h"

/* For one thread on any CPU; 0 is the caller. Returns a descriptor, or -1. */
static inline int perf_event_open(struct perf_event_attr attr, uint32_t tid)
{
    attr.size = sizeof(attr);
    return descriptor_checked((int)syscall(SYS_perf_event_open, &attr, tid, -1, -1, PERF_FLAG_FD_CLOEXEC));
}

/* For all threads on one CPU, or with a cgroup's directory for those in it. */
static inline int perf_event_open_on_cpu(struct perf_event_attr attr, int cpu, int cgroup)
{
    attr.size = sizeof(attr);
    return descriptor_checked((int)syscall(SYS_perf_event_open, &attr, cgroup, cpu, -1,
                                           PERF_FLAG_FD_CLOEXEC | (cgroup < 0 ? 0 : PERF_FLAG_PID_CGROUP)));
}

/* An event that counts nothing, and is not inherited. */
static inline int perf_event_open_dummy(uint32_t tid)
{
    return perf_event_open(
        (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY}, tid);
}
