/* All that the agent remembers for as long as it runs, within bounds: findings and counters. */
#pragma once

#include "fleet/courier.h"
#include "output/json_report.h"

struct counted_finding {
    json_object *first;
    uint64_t count;
};

struct metrics {
    VEC(struct counted_finding) findings;
    struct map index_of_fingerprint; /* + 1 */
    struct map others;               /* the fingerprints beyond those */
    uint64_t beyond_limit[FINDING_KINDS];
    uint64_t events, lost;
    string_vec allocators, blind_spots;
    uint64_t windows, escalations;
    uint64_t unsampled; /* a time */
    struct deliveries deliveries;
    uint64_t overhead;                    /* the estimated CPU time that windows have cost their targets */
    uint64_t watched, sampled, escalated; /* now */
};

void metrics_free(struct metrics *metrics);
bool metrics_knows(const struct metrics *metrics, json_object *finding);
/* Keeps a reference to the finding. Returns whether it is news: by its fingerprint, or as the first to name
 * the write. */
bool metrics_add(struct metrics *metrics, json_object *finding);
/* The sentinel's. Returns whether it is new. */
bool metrics_add_blind_spot(struct metrics *metrics, const char *text);
/* That of a worker. */
void metrics_add_summary(struct metrics *metrics, json_object *summary);
/* In Prometheus's text format. */
void metrics_put(const struct metrics *metrics, FILE *out);
/* As JSON Lines, with their present counts. */
void metrics_put_findings(const struct metrics *metrics, FILE *out);
json_object *metrics_summary(const struct metrics *metrics);
