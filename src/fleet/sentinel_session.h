/* One life of the sentinel: a tracer without probes, and an analysis of its events. Its findings go to the
 * publisher, and the crashes that need history to the escalations.
 *
 * The catalog and the model never forget a program. So the agent lets a new session take over now and then,
 * and closes the old one. */
#pragma once

#include "fleet/escalations.h"
#include "fleet/watch_list.h"
#include "output/suppressions.h"
#include "trace/tracing.h"

/* A finding in one process. It is kept from when the analysis reports it until the end of that poll. */
struct occurrence {
    json_object *record;
    const struct finding *finding;
    bool is_death;
};

struct sentinel_session {
    /* These are the agent's, and outlive the session. */
    struct publisher *publisher;
    struct escalations *escalations;
    const struct watch_list *watch_list;

    suppression_vec suppressions;
    struct catalog *catalog;
    struct analysis *analysis;
    struct tracer *tracer;
    uint64_t lost_counted; /* how many of the model's lost events the metrics have */

    /* Of the present poll. */
    VEC(struct event) events; /* for a finding's recording */
    VEC(struct occurrence) occurrences;
    struct program crashed_program; /* whose crash is being analysed */
};

/* The settings are the publisher's. It is live on return. Logs a failure, and then returns NULL. */
struct sentinel_session *sentinel_session_open(struct publisher *publisher, struct escalations *escalations,
                                               const struct watch_list *watch_list);
/* Accepts NULL. */
void sentinel_session_close(struct sentinel_session *session);
/* Does the work that is due, waiting up to `timeout` for some, and gives the findings to the publisher.
 * Returns whether `other_fd` is readable, which may be -1. */
bool sentinel_session_poll(struct sentinel_session *session, int other_fd, uint64_t timeout);
/* Writes the profile of /debug/pprof/growth. */
void sentinel_session_put_growth(struct sentinel_session *session, FILE *out);
