/* All that the agent remembers for as long as it runs: its findings and its counters. They make /metrics,
 * /findings and the summary. Everything here has a bound.
 *
 * A finding is its JSON record, and is known by its fingerprint. The first fingerprints are *listed*: each
 * keeps a record and a count of its own. Later ones are only counted by their kind. */
#pragma once

#include "fleet/sender.h"
#include "output/json/json_report.h"

struct listed_finding {
    json_object *record; /* of the first occurrence, or of the first that names the write */
    uint64_t count;
};

/* A zeroed one is empty. The agent's parts update the counters themselves. */
struct metrics {
    VEC(struct listed_finding) listed;
    struct map listed_by_fingerprint; /* the index, plus one */
    struct map unlisted_fingerprints;
    uint64_t unlisted_counts[FINDING_KINDS];
    string_vec allocators;
    /* The workers' can be many, and must not crowd out the sentinel's. */
    string_vec blind_spots, worker_blind_spots;

    /* Totals since the start. */
    uint64_t events, lost;
    uint64_t windows, escalations;
    uint64_t unsampled_time; /* in which page faults were too many to sample */
    uint64_t overhead;       /* the estimated CPU time that windows have cost their targets */
    struct deliveries deliveries;

    /* How many there are now. */
    uint64_t watched, sampled; /* processes */
    uint64_t escalated;        /* programs */
};

void metrics_free(struct metrics *metrics);
/* Whether a finding with this fingerprint has been added. */
bool metrics_has_finding(const struct metrics *metrics, json_object *finding);
/* Counts an occurrence, and may keep a reference to the record. Returns whether it is worth publishing: as
 * the first with its fingerprint, or as the first of those that names the write. */
bool metrics_add_finding(struct metrics *metrics, json_object *finding);
/* Keeps a blind spot of the sentinel for the summary. Returns false if it is known, or there are too many. */
bool metrics_add_blind_spot(struct metrics *metrics, const char *text);
/* Adds the events, losses, allocators and blind spots of a worker's summary, and logs each blind spot that is
 * new. Accepts NULL. */
void metrics_add_summary(struct metrics *metrics, json_object *summary);
/* Writes the counters in Prometheus's text format. */
void metrics_put(const struct metrics *metrics, FILE *out);
/* Writes the listed findings as JSON Lines, with their present counts. */
void metrics_put_findings(const struct metrics *metrics, FILE *out);
/* The agent's own `summary` record, for the caller to release. */
json_object *metrics_summary(const struct metrics *metrics);
