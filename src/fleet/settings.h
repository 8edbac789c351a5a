/* What the agent is to do. */
#pragma once

#include "fleet/escalation_policy.h"
#include "fleet/filter.h"
#include "output/text_report.h"

/* Strings and files stay the caller's. */
struct agent_settings {
    const char *cgroup; /* a directory, or NULL for the host */
    struct filter filter;
    double budget; /* a share of each process's CPU time, and of the host's */
    uint64_t hang_timeout, growth_window, sentinel_life;
    struct escalation_limits escalation;
    const char *spool, *suppressions;
    uint64_t spool_limit;
    const char *otlp, *webhook;
    FILE *json; /* may be NULL */
    struct text_report text;
};
