/* Keeps the user informed while holders are sought in a large process. Nothing is shown for a quick search.
 */
#pragma once

#include "examine/holders/graph.h"
#include "model/footprint.h"

/* The caller sets the first two, and zeroes the rest. */
struct holder_progress {
    uint32_t pid;
    const event_vec *figures; /* its survey, whose parts are said first; or NULL */
    uint64_t next_update;
};

/* The listener borrows `progress`. Call progress_clear() when the search is over. */
struct progress_listener holder_progress_listener(struct holder_progress *progress);
