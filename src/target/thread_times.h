/* How a thread has spent its time, as the scheduler has counted it. */
#pragma once

#include <stdint.h>

/* In nanoseconds since the thread began. The kernel adds to them at each tick or switch. */
struct thread_times {
    uint64_t running;
    uint64_t in_kernel; /* a part of that */
    uint64_t queued;    /* it could have run, but had no processor */
};

/* What cannot be read is 0. */
struct thread_times thread_times_read(uint32_t pid, uint32_t tid);
