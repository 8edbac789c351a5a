/* The fleet agent: the sentinel, windows of full tracing within a budget, and escalation after a crash. */
#pragma once

#include "fleet/budget.h"
#include "fleet/filter.h"
#include "fleet/metrics.h"
#include "fleet/worker.h"
#include "output/suppressions.h"
#include "output/text_report.h"
#include "trace/tracing.h"

#define MAX_ESCALATIONS 4

/* Strings stay the caller's. */
struct agent_settings {
    const char *cgroup; /* a directory, or NULL for the host */
    struct filter filter;
    double budget; /* a share of each process's CPU time */
    uint64_t hang_timeout;
    uint64_t escalation_time, sentinel_life;
    uint32_t escalation_instances;
    const char *spool, *suppressions;
    uint64_t spool_limit;
    FILE *json; /* may be NULL */
    struct text_report text;
};

struct escalation {
    uint64_t inode; /* of the program; 0 if the slot is free */
    char *path;
    uint64_t until;
    uint32_t instances_left;
    u32_vec pids;
    struct worker worker;
};

struct occurrence {
    struct finding *finding;
    bool is_escalated, is_repeat;
};

/* The sentinel's side. It is made anew now and then, which lets go of the files of departed containers. */
struct sentinel_session {
    struct catalog *catalog;
    struct analysis *analysis;
    struct tracer *tracer;
    uint64_t opened_at;
    VEC(struct event) recent; /* since the last poll, for a finding's recording */
    VEC(struct occurrence) occurrences;
    uint64_t dying_inode;
    const char *dying_path;
    uint64_t lost_counted;
};

/* The windows' events, summed. */
struct sampled_profile {
    struct catalog *catalog;
    struct analysis *analysis;
};

struct agent {
    struct agent_settings settings;
    suppression_vec suppressions;
    struct metrics metrics;
    struct sentinel_session sentinel_session;
    struct budget budget;
    struct worker window;
    uint32_t window_pid;
    struct sampled_profile profile;
    struct escalation escalations[MAX_ESCALATIONS];
    struct map ever_escalated; /* by inode */
    uint64_t next_scan;
};

/* A zeroed agent, or a stopped one, which keeps its metrics. Logs a failure; stop it either way. */
bool agent_start(struct agent *agent, const struct agent_settings *settings);
/* Waits for its workers. */
void agent_stop(struct agent *agent);
void agent_free(struct agent *agent);
/* One round of work. Sets `is_readable` for `other_fd`. Returns false if the agent cannot go on. */
bool agent_step(struct agent *agent, int other_fd, bool *is_readable);
void agent_put_profile(struct agent *agent, FILE *out);

/* Inside the agent. Returns whether the finding is new. `recording` may be -1. */
bool agent_publish(struct agent *agent, json_object *finding, int recording);

/* In sentinel_session.c. */
bool sentinel_session_open(struct agent *agent);
void sentinel_session_close(struct sentinel_session *sentinel_session);
/* After each poll. */
void sentinel_session_publish(struct agent *agent);

/* In tracing.c. */
void full_tracing_open_window(struct agent *agent);
/* Returns whether the program's next instances will be traced. */
bool full_tracing_escalate(struct agent *agent, uint64_t inode, const char *path);
void full_tracing_program_started(void *agent, uint32_t pid, uint64_t inode);
bool full_tracing_covers(const struct agent *agent, uint32_t pid);
/* Deals with workers that have ended. Returns how many still run. */
size_t full_tracing_collect(struct agent *agent);
void full_tracing_stop(struct agent *agent);
void sampled_profile_reset(struct sampled_profile *profile, bool is_needed);
