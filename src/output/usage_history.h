/* How memory changed over time, in all and for each stack of the profile. Steps double when they run out, so
 * its size has a bound. */
#pragma once

#include "model/model.h"

#define USAGE_STEPS 1024
#define STEPS_IN_A_SLICE 8

/* Of one site of the profile, within one slice of time. */
struct usage_change {
    uint32_t site, slice;
    struct amount allocated;
    int64_t in_use;
};

typedef VEC(struct usage_change) usage_change_vec;

struct usage_history {
    const struct model *model;
    uint64_t start; /* recordings follow each other */
    uint64_t step;
    size_t steps;
    uint64_t live[USAGE_STEPS], resident[USAGE_STEPS]; /* the highest in each step */
    usage_change_vec changes;
    usage_change_vec sums; /* of the changes, for each site */
};

/* From malloc. */
struct usage_history *usage_history_new(const struct model *model);
void usage_history_free(struct usage_history *history);
/* Before the model sees the event. */
void usage_history_take(struct usage_history *history, const struct event *event);
void usage_history_finish(struct usage_history *history);
/* Sorts them by site and slice, and adds up those that have both alike. */
void usage_changes_merge(usage_change_vec *changes);
