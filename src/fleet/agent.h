/* The fleet agent, which `heapwarden watch` runs. This module ties its parts together:
 *
 *   sentinel     watches every process without probes, in the agent's own process   sentinel_session.h
 *   windows      trace one process at a time for a moment, within a budget          windows.h
 *   escalations  trace the next instances of a program that has crashed             escalations.h
 *   publisher    takes the findings of all three, and counts and sends each once    publisher.h
 *
 * Windows and escalations trace in child processes, the workers (worker.h). The agent has one thread, and its
 * owner calls agent_step() in a loop. */
#pragma once

#include "fleet/sentinel_session.h"
#include "fleet/windows.h"
#include "fleet/workloads.h"

/* Its parts point at each other, so it must not move. */
struct agent {
    struct agent_settings settings;
    struct metrics metrics;
    struct publisher publisher;
    struct watch_list watch_list;
    struct workloads workloads;
    struct sentinel_session *sentinel; /* NULL until the agent has started */
    struct windows windows;
    struct escalations escalations;
    uint64_t scanned_at;   /* when the processes were last listed */
    uint64_t next_renewal; /* when a new sentinel is to take over */
};

/* Checks the settings as far as that is possible without starting. Logs what is wrong. */
bool agent_check_settings(const struct agent_settings *settings);
/* Starts a zeroed agent, or changes the settings of a running one. That ends its windows and escalations, but
 * the sentinel misses nothing. After a failure, which it logs, the agent is as it was. */
bool agent_configure(struct agent *agent, const struct agent_settings *settings);
/* Waits for the workers to end, publishes their last findings and frees all but the metrics, which are the
 * caller's to free. It accepts an agent that never started. */
void agent_stop(struct agent *agent);
/* Does the work that is due, waiting briefly for some. Returns whether `other_fd` is readable. */
bool agent_step(struct agent *agent, int other_fd);
