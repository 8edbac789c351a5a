/* Clocks. Every time and duration is a number of nanoseconds in a uint64_t. */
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

/* Reads the monotonic clock, which deadlines go by. It is the one that BPF reads too. */
static inline uint64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* A signal ends the sleep early. */
static inline void clock_sleep(uint64_t duration)
{
    struct timespec time = {.tv_sec = (time_t)(duration / SECOND), .tv_nsec = (long)(duration % SECOND)};
    nanosleep(&time, NULL);
}
