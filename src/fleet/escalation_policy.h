/* When an escalation begins and ends. These are only the rules: nothing here reads a clock, starts a worker
 * or looks at a process. fleet/escalations.c does that.
 *
 * A program is known by its *key*, which is never 0. An *instance* is one process that runs it. An instance
 * is *missed* if it ends before a worker has attached to it, and then it does not count. */
#pragma once

#include "base/map.h"

#define MAX_ESCALATIONS 4

/* The agent's options. The last three are times. */
struct escalation_limits {
    uint32_t instances;
    uint64_t time, cooldown, cost;
};

/* What the workers of one escalation have reported, in all. */
struct escalation_progress {
    uint64_t events;
    uint64_t missed;
    bool is_busy; /* some worker is tracing, or has yet to answer a command */
};

struct escalation_slot {
    uint64_t key; /* 0 if the slot is free */
    uint64_t deadline;
    uint32_t instances_sent; /* to a worker, with those that it then missed */
    struct escalation_progress progress;
    /* The options with which a finding has asked for the next instance to be traced. They carry over to the
     * program's next escalation. */
    string_vec guard;
};

/* A zeroed one has seen no crash. */
struct escalation_policy {
    struct escalation_slot slots[MAX_ESCALATIONS];
    struct map ended; /* by key: the last escalation of each program that has had one */
};

enum escalation_end {
    ESCALATION_GOES_ON,
    ESCALATION_COST_REACHED,
    ESCALATION_TIME_OVER,
    ESCALATION_INSTANCES_DONE,
};

void escalation_policy_free(struct escalation_policy *policy);
/* The program's running escalation, or NULL. */
struct escalation_slot *escalation_policy_find(struct escalation_policy *policy, uint64_t key);
/* Begins an escalation for a program that has none. Returns NULL if escalations are turned off, if the
 * program's cooldown is not over, or if no slot is free. */
struct escalation_slot *escalation_policy_begin(struct escalation_policy *policy,
                                                const struct escalation_limits *limits, uint64_t key,
                                                uint64_t now);
/* Frees the slot, and starts the program's cooldown. */
void escalation_policy_end(struct escalation_policy *policy, struct escalation_slot *slot, uint64_t now);

/* Those that have been sent to a worker, less the missed ones. */
uint32_t escalation_instance_count(const struct escalation_slot *slot);
bool escalation_wants_instance(const struct escalation_slot *slot, const struct escalation_limits *limits);
/* Whether the escalation must end now, and why. Its cost and its time end it even while it is tracing. */
enum escalation_end escalation_check_end(const struct escalation_slot *slot,
                                         const struct escalation_limits *limits, uint64_t now);
