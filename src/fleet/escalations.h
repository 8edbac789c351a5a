/* After a crash that needs the heap's history, the program's next instances are traced in full. */
#pragma once

#include "fleet/publisher.h"
#include "trace/options.h"

#define MAX_ESCALATIONS 4

/* One that has crashed. */
struct program {
    uint64_t identity; /* of its file */
    uint64_t key;      /* the same and, for an interpreter, its script */
    char *name;
    bool is_interpreter, opts_out;
    string_vec expectations; /* commands for a worker */
};

struct escalation {
    struct program program; /* its key is 0 if the slot is free */
    uint64_t until;
    uint32_t instances; /* that have been sent to a worker, and did not end before it had them */
    uint64_t missed;
    uint64_t earlier_events, earlier_missed; /* of the workers before this one */
    string_vec guard;
    bool has_new_guard;
    struct worker worker;
};

struct escalations {
    struct publisher *publisher;
    struct tracer *sentinel;
    struct escalation slots[MAX_ESCALATIONS];
    struct worker spare; /* a worker takes longer to start than a service does to restart */
    uint64_t next_spare;
    VEC(struct worker) leaving;
    struct map past; /* by key */
    bool is_stopping;
};

struct program program_of_crash(const struct dying_program *dying);
void program_free(struct program *program);

void escalations_free(struct escalations *escalations);
void escalations_use_sentinel(struct escalations *escalations, struct tracer *sentinel);
/* Returns whether the program's next instances will be traced. It may take what `program` holds. */
bool escalations_begin(struct escalations *escalations, struct program *program);
void escalations_note_start(struct escalations *escalations, uint32_t pid, uint64_t identity);
/* Asks the workers for all that they have found so far. */
void escalations_ask_to_settle(struct escalations *escalations);
/* What has happened before this time, no worker has yet to report. */
uint64_t escalations_settled_until(const struct escalations *escalations);
/* After each poll. Returns whether a worker runs. With `is_stopping` they all come to an end. */
bool escalations_step(struct escalations *escalations);
