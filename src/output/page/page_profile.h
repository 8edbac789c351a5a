/* The heap profile in the form that the HTML page's scripts read. A profile can have millions of stacks, so
 * only the largest get a row of their own, and the stacks are stored as a tree of shared frames. */
#pragma once

#include "output/json/json_report.h"
#include "output/page/usage_history.h"

/* Adds the series `live` and `resident`, which have a number for each step, and three lists:
 * - `frames`: a function, its file and line, whether it is the user's own, and whether it is the runtime's.
 * - `nodes`: in pairs, the caller's node and a frame. The first pair is node 1, and node 0 is the root.
 * - `rows`: a stack's node and its bytes at the peak. Then, in fours: a slice, the bytes and the blocks that
 * were allocated in it, and the change of the bytes in use. The history's changes are of no
 * use afterwards. */
void page_add_profile(json_object *data, struct usage_history *history);
