/* Blind spots: the things that a run could not see, which keep "no findings" from being an all-clear.
 *
 * Each has a code, and a decision that depends on a blind spot goes by that, never by its words. One that a
 * session meets arrives as an EVENT_BLIND_SPOT, with its words as a text, so that any later release can show
 * it. One that the analysis meets has only its code and subjects, and `output/words/` words it. */
#pragma once

#include "base/memory.h"
#include "model/event.h"

/* Those that events carry are part of the recording format. Give a blind spot a code of its own as soon as
 * any code needs to tell it from the others. */
enum blind_spot_code {
    BLIND_SPOT_OTHER,
    BLIND_SPOT_PYTHON_POOLS, /* Python pools its objects, and PYTHONMALLOC=malloc would end that */

    /* The rest are the analysis's own, and never in an event. */
    BLIND_SPOT_MORE,                   /* stands for all that did not fit into the list */
    BLIND_SPOT_FINDINGS_DROPPED,       /* the list of findings is full */
    BLIND_SPOT_STATIC_DATA_FREED,      /* the allocator named `text` was given static data of `module` */
    BLIND_SPOT_NOT_SEARCHED_FOR_LEAKS, /* the program named `text` */
};

struct blind_spot {
    enum blind_spot_code code;
    bool is_expected;      /* every run of such a program has it, so it is shown only where it matters */
    uint32_t text, module; /* ids in the catalog */
};

/* In the order in which they were first met. Zeroed, it is empty. */
typedef VEC(struct blind_spot) blind_spot_vec;

/* Does nothing if the list has it already. The list's length is bounded. */
void blind_spots_add(blind_spot_vec *spots, struct blind_spot spot);
bool blind_spots_have(const blind_spot_vec *spots, enum blind_spot_code code);

/* A code that this release does not know becomes BLIND_SPOT_OTHER. */
struct blind_spot blind_spot_of_event(const struct event *event);
/* Whether a session met it. Otherwise a replay's analysis will meet it again by itself. */
bool blind_spot_is_from_event(const struct blind_spot *spot);
/* Only for one that a session met. */
struct event blind_spot_to_event(const struct blind_spot *spot);
