/* The profile as the page's script wants it. */
#pragma once

#include "output/json_report.h"
#include "output/usage_history.h"

/* Adds the series `live` and `resident`, and three lists:
 * - `frames`: a function, its file and line, whether it is the user's own, and whether it is the runtime's;
 * - `nodes`: in pairs, the caller's node and a frame. The first pair is node 1, and node 0 is the root;
 * - `rows`: a stack's node, its bytes at the peak, then in fours a slice, the bytes and the blocks that were
 * allocated in it, and the change of the bytes in use. It uses up the history's changes. */
void page_add_profile(json_object *data, struct usage_history *history);
