/* All that the agent remembers for as long as it runs, within bounds: findings and counters. */
#pragma once

#include "output/json_report.h"

struct tallied_finding {
    json_object *first;
    uint64_t count;
};

struct tally {
    VEC(struct tallied_finding) findings;
    uint64_t beyond_limit[FINDING_KINDS];
    uint64_t events, lost;
    string_vec allocators, blind_spots;
    uint64_t windows, escalations;
    uint64_t overhead;                    /* the estimated CPU time that windows have cost their targets */
    uint64_t watched, sampled, escalated; /* now */
};

void tally_free(struct tally *tally);
/* Keeps a reference to the finding. Returns whether its fingerprint is new. */
bool tally_add(struct tally *tally, json_object *finding);
/* The sentinel's. Returns whether it is new. */
bool tally_add_blind_spot(struct tally *tally, const char *text);
/* That of a worker. */
void tally_add_summary(struct tally *tally, json_object *summary);
/* In Prometheus's text format. */
void tally_put_metrics(const struct tally *tally, FILE *out);
/* As JSON Lines, with their present counts. */
void tally_put_findings(const struct tally *tally, FILE *out);
json_object *tally_summary(const struct tally *tally);
/* "" if it has no such field. */
const char *json_field(json_object *object, const char *key);
