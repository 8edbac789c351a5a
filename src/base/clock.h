/* Times are nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MICROSECOND 1000ULL
#define MILLISECOND 1000000ULL
#define SECOND 1000000000ULL

static inline uint64_t clock_read(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

static inline void clock_sleep(uint64_t duration)
{
    nanosleep(&(struct timespec){.tv_sec = (time_t)(duration / SECOND), .tv_nsec = (long)(duration % SECOND)},
              NULL);
}
