/* The agent's settings: the options of `heapwarden watch`, in the form in which its parts read them. */
#pragma once

#include "fleet/escalation_policy.h"
#include "fleet/filter.h"
#include "output/text/text_report.h"

/* Times are in nanoseconds. A string or a stream is NULL if its option is not given. They all stay the
 * caller's, and must last for as long as the agent has these settings. */
struct agent_settings {
    const char *cgroup; /* a directory; without one the scope is the host */
    struct filter filter;
    double budget; /* a share, from 0 to 1, of each process's CPU time and of the host's */
    uint64_t hang_timeout;
    uint64_t growth_window;
    uint64_t sentinel_life; /* until a new sentinel takes over */
    struct escalation_limits escalation;
    const char *suppressions; /* a path */

    /* Where findings go. */
    const char *spool;          /* a directory */
    uint64_t spool_limit;       /* in bytes */
    const char *otlp, *webhook; /* URLs */
    FILE *json;
    struct text_report text;
};
