/* Sums up the samples of a busy thread by the lines at which it was found. */
#pragma once

#include "model/origin.h"
#include "model/thread_details.h"

struct busy_place {
    struct origin origin;
    uint32_t samples;
};

struct busy_places {
    double share; /* of one processor, from 0 to 1 */
    uint32_t samples;
    VEC(struct busy_place) places; /* the most frequent first; empty unless the thread is busy */
};

/* The caller frees `places`. */
struct busy_places busy_places_of(struct catalog *catalog, const struct thread_view *thread,
                                  const event_vec *links);
