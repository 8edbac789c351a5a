/* What the agent is to do. */
#pragma once

#include "fleet/filter.h"
#include "output/text_report.h"

/* Strings and files stay the caller's. */
struct agent_settings {
    const char *cgroup; /* a directory, or NULL for the host */
    struct filter filter;
    double budget; /* a share of each process's CPU time, and of the host's */
    uint64_t hang_timeout, growth_window, sentinel_life;
    uint64_t escalation_time, escalation_cooldown, escalation_cost;
    uint32_t escalation_instances;
    const char *spool, *suppressions;
    uint64_t spool_limit;
    const char *otlp, *webhook;
    FILE *json; /* may be NULL */
    struct text_report text;
};
