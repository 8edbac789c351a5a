#include "target/thread_times.h"

#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"

/* The fields of /proc/PID/stat, numbered as in proc(5). */
#define STAT_NAME 2
#define STAT_SYSTEM_TIME 15

static char *read_thread_file(uint32_t pid, uint32_t tid, const char *file)
{
    char name[48];
    snprintf(name, sizeof(name), "task/%u/%s", tid, file);
    return proc_read(pid, name, NULL);
}

static uint64_t read_time_in_kernel(uint32_t pid, uint32_t tid)
{
    char *text = read_thread_file(pid, tid, "stat");
    const char *before_field = text ? strrchr(text, ')') : NULL;
    for (int field = STAT_NAME; before_field && field < STAT_SYSTEM_TIME; field++)
        before_field = strchr(before_field + 1, ' ');
    uint64_t ticks = before_field ? strtoull(before_field, NULL, 10) : 0;
    free(text);
    return ticks * (SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
}

struct thread_times thread_times_read(uint32_t pid, uint32_t tid)
{
    struct thread_times times = {.in_kernel = read_time_in_kernel(pid, tid)};
    char *text = read_thread_file(pid, tid, "schedstat");
    if (text) {
        char *rest;
        times.running = strtoull(text, &rest, 10);
        times.queued = strtoull(rest, NULL, 10);
    }
    free(text);
    return times;
}
