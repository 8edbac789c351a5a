/* How memory changed over time, for the charts of the HTML page.
 *
 * Time is cut into at most USAGE_STEPS steps of equal length. For each step we keep the highest total. For
 * each slice, which is a few steps, we also keep what each site of the profile has changed by. The length of
 * a recording is not known beforehand, so steps start short. Whenever they run out, their length doubles and
 * neighbours are merged. */
#pragma once

#include "model/model.h"

#define USAGE_STEPS 1024
#define STEPS_PER_SLICE 8

/* Of one site of the profile, within one slice of time. */
struct usage_change {
    uint32_t site; /* its index in the profile */
    uint32_t slice;
    struct amount allocated;
    int64_t in_use; /* the change, in bytes */
};

typedef VEC(struct usage_change) usage_change_vec;

struct usage_history {
    const struct model *model;
    uint64_t start; /* of the present recording: several are put one after the other */
    uint64_t step;  /* its length */
    size_t steps;   /* in use so far */
    uint64_t live[USAGE_STEPS], resident[USAGE_STEPS]; /* the highest in each step */
    usage_change_vec changes;
    usage_change_vec sums; /* of the changes, for each site */
};

struct usage_history *usage_history_new(const struct model *model);
void usage_history_free(struct usage_history *history);
/* To be called before the model sees the event. */
void usage_history_take(struct usage_history *history, const struct event *event);
/* Adds the changes of the last slice. */
void usage_history_finish(struct usage_history *history);
/* Sorts them by site and slice, and adds up those that have both alike. */
void usage_changes_merge(usage_change_vec *changes);
