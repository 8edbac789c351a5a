/* Events in, findings out. The same code serves a live run and a replay, and makes no system call. */
#pragma once

#include "detect/finding.h"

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
};

/* The catalog stays the caller's. */
struct analysis *analysis_new(struct catalog *catalog, struct analysis_listener listener);
void analysis_free(struct analysis *analysis);
void analysis_take(struct analysis *analysis, const struct event *event);
/* Ends the processes that are still running. */
void analysis_end_session(struct analysis *analysis);
void analysis_report_leaks(struct analysis *analysis);
size_t analysis_count_findings(const struct analysis *analysis, bool only_errors);
