/* An analysis turns events into findings. It owns the model that the events build, and the list of findings.
 * `detect/dispatch.h` feeds it.
 *
 * The same code serves a live run and a replay. It makes no system call and looks up no name: whatever
 * touches the outside is done by the listener. */
#pragma once

#include "detect/finding.h"
#include "model/apply.h"

struct analysis_listener {
    /* Called for a finding with a new fingerprint. The listener may mark it as suppressed. */
    void (*found)(void *context, struct finding *finding);
    /* Called for every occurrence of a finding that is not suppressed, the first one too. May be NULL. */
    void (*occurred)(void *context, const struct finding *finding, const struct event *event);
    void *context;
};

struct analysis {
    struct catalog *catalog;
    struct model *model;
    struct finding_list findings;
    job_verdict_vec jobs; /* empty until analysis_judge_jobs() */
    struct analysis_listener listener;
    const struct event *event; /* the one that the detectors are looking at, or NULL */
    /* The latest EVENT_FAMILY would have given a finding if its threads had been waiting for longer. */
    bool has_family_suspects;
};

/* The catalog stays the caller's, and must outlive the analysis. */
struct analysis *analysis_new(struct catalog *catalog, struct analysis_listener listener);
void analysis_free(struct analysis *analysis);
/* Suppressed findings are not counted. */
size_t analysis_count_findings(const struct analysis *analysis, bool only_errors);

/* The rest is for the detectors. Each begins a finding, fills it in, and publishes it. */

/* Bounds the memory that a program with endless distinct bugs can cost. */
#define MAX_DISTINCT_FINDINGS 10000

/* A hash of a stack's innermost frames, which tells one place in a program from another. */
uint64_t analysis_identity_of_stack(const struct analysis *analysis, uint32_t stack);
/* Begins a finding about the current event. `identity` tells one bug of that kind from another. Returns NULL
 * if there is nothing to fill in: the bug is known, and has now been counted again, or the list is full.
 * `process` is NULL for a finding about the whole run. */
struct finding *finding_begin(struct analysis *analysis, const struct process *process,
                              enum finding_kind kind, uint64_t identity);
/* The same for a bug that is identified by one stack. */
struct finding *finding_begin_at(struct analysis *analysis, const struct process *process,
                                 enum finding_kind kind, uint32_t stack);
/* Hands a finding that has been filled in to the listener. `type` says which member of its facts that was. */
void finding_publish(struct analysis *analysis, struct finding *finding, enum facts_type type);
