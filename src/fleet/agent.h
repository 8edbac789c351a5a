/* The fleet agent: the sentinel, windows of full tracing within a budget, and escalation after a crash. */
#pragma once

#include "fleet/sentinel_session.h"
#include "fleet/windows.h"
#include "fleet/workloads.h"

/* It must not move. */
struct agent {
    struct agent_settings settings;
    struct metrics metrics;
    struct publisher publisher;
    struct census census;
    struct workloads workloads;
    struct sentinel_session *sentinel;
    struct windows windows;
    struct escalations escalations;
    uint64_t scanned_at, next_renewal;
};

/* As far as that can be known without starting. Logs what is wrong. */
bool agent_check_settings(const struct agent_settings *settings);
/* Starts a zeroed agent, or changes a running one, which is not blind meanwhile. After a failure, which it
 * logs, the agent is as it was. */
bool agent_configure(struct agent *agent, const struct agent_settings *settings);
/* Waits for its workers. Only the metrics stay, for the caller to free. */
void agent_stop(struct agent *agent);
/* One round of work. Returns whether `other_fd` is readable. */
bool agent_step(struct agent *agent, int other_fd);
