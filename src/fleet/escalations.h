/* After a crash that needs the heap's history, the program's next instances are traced in full.
 *
 * fleet/escalation_policy.h decides when that begins and ends. This module carries it out: it has the
 * sentinel report the program's starts, and hands each new instance to a worker. A worker's options are fixed
 * when it starts. So once a finding suggests a guard, a second worker takes the instances from then on. */
#pragma once

#include "fleet/escalation_policy.h"
#include "fleet/program.h"
#include "fleet/publisher.h"

struct escalation {
    struct escalation_slot *slot; /* its state in the policy; NULL if this one is not in use */
    struct program program;
    struct worker worker;               /* gets the new instances */
    struct worker unguarded_worker;     /* the one before the guard, for as long as its instances live */
    struct escalation_progress retired; /* what that one had reported when it was stopped */
};

/* The owner zeroes it and sets `publisher`. It must not move. */
struct escalations {
    struct publisher *publisher;
    struct tracer *sentinel;
    struct escalation_policy policy;
    struct escalation all[MAX_ESCALATIONS]; /* each has the index of its slot */
    /* Started ahead of the next crash, since a worker takes longer to start than a service does
     * to restart. */
    struct worker spare_worker;
    uint64_t next_spare_at;
    VEC(struct worker) stopping_workers; /* asked to stop, and not yet reaped */
    bool is_stopping;
};

/* No worker may be left: call escalations_stop_step() first. */
void escalations_free(struct escalations *escalations);
/* From now on this sentinel reports the starts of the escalated programs. */
void escalations_use_sentinel(struct escalations *escalations, struct tracer *sentinel);
/* For a crash that needs history. Returns whether the program's next instances will be traced. If this begins
 * an escalation, it takes what `program` holds and leaves it zeroed. */
bool escalations_note_crash(struct escalations *escalations, struct program *program);
/* For each exec that the sentinel reports. `identity` is that of the file. */
void escalations_note_start(struct escalations *escalations, uint32_t pid, uint64_t identity);
/* Asks the workers to report all that they have seen so far. */
void escalations_request_reports(struct escalations *escalations);
/* The workers have reported all that happened before this time. */
uint64_t escalations_reported_until(const struct escalations *escalations);
/* Publishes what the workers have found, and starts and stops workers. Call it after each poll. */
void escalations_step(struct escalations *escalations);
/* The same, but it ends every escalation. Returns whether a worker is left. Until the next
 * escalations_step(), no escalation begins. */
bool escalations_stop_step(struct escalations *escalations);
