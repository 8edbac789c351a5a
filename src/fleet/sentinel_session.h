/* One life of the sentinel. A new one takes over now and then, which lets go of all that is known of departed
 * programs. */
#pragma once

#include "fleet/census.h"
#include "fleet/escalations.h"
#include "output/suppressions.h"
#include "trace/tracing.h"

struct occurrence {
    json_object *record;
    struct finding *finding;
    bool is_death;
};

struct sentinel_session {
    struct publisher *publisher;
    struct escalations *escalations;
    const struct census *census;
    suppression_vec suppressions;
    struct catalog *catalog;
    struct analysis *analysis;
    struct tracer *tracer;
    uint64_t opened_at;
    VEC(struct event) recent; /* since the last poll, for a finding's recording */
    VEC(struct occurrence) occurrences;
    struct program dying;
    uint64_t lost_counted;
};

/* Logs a failure. */
struct sentinel_session *sentinel_session_open(struct publisher *publisher, struct escalations *escalations,
                                               const struct census *census);
void sentinel_session_close(struct sentinel_session *session);
/* As tracer_poll(), and hands on the findings. */
bool sentinel_session_poll(struct sentinel_session *session, int other_fd, uint64_t timeout);
void sentinel_session_put_growth(struct sentinel_session *session, FILE *out);
