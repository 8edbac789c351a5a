/* Events in, findings out. The same code serves a live run and a replay, and makes no system call. */
#pragma once

#include "detect/finding.h"
#include "model/apply.h"

struct analysis_listener {
    /* A finding with a new fingerprint. The listener may mark it suppressed. */
    void (*found)(void *context, struct finding *finding);
    /* Every occurrence of one that is not suppressed, the first too. May be NULL. */
    void (*occurred)(void *context, const struct finding *finding, const struct event *event);
    void *context;
};

struct analysis {
    struct catalog *catalog;
    struct model *model;
    struct finding_list findings;
    struct analysis_listener listener;
    const struct event *event; /* the one being looked at */
    bool has_family_suspects;  /* the latest EVENT_FAMILY would have given a finding, had its threads stood
                                  still for longer */
};

/* The catalog stays the caller's. */
struct analysis *analysis_new(struct catalog *catalog, struct analysis_listener listener);
void analysis_free(struct analysis *analysis);
size_t analysis_count_findings(const struct analysis *analysis, bool only_errors);

/* For the detectors. */
#define FINGERPRINT_FRAMES 6

/* Starts a finding about the current event. `identity` tells one bug of the kind from another. A repeat is
 * counted and gives NULL. `process` may be NULL. */
struct finding *finding_begin(struct analysis *analysis, const struct process *process,
                              enum finding_kind kind, uint64_t identity);
/* The same, with the stack as the identity. */
struct finding *finding_begin_at(struct analysis *analysis, const struct process *process,
                                 enum finding_kind kind, uint32_t stack);
void finding_publish(struct analysis *analysis, struct finding *finding);
/* For what a detector has had to leave open. Takes the text. */
void analysis_add_blind_spot(struct analysis *analysis, char *text);
