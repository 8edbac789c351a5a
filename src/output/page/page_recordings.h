/* The recordings, their processes and their memory over time, in the form that the page's usage.js reads. */
#pragma once

#include "output/page/page_stacks.h"
#include "output/page/usage_history.h"

/* Adds `rows` (page_rows.h) and `recordings`. A recording has a `total`, and each of its `processes` a
 * `track`, unless it is the only one. These have:
 * - `live` and `resident`: a number for each step, from `first_step` on.
 * - `slices`: each with its `index`, its `peak` and the `time` of that. Its `changes` are, for one row after
 *   the other, the row's index and the amounts of enum usage_amount.
 * The history must have been finished. */
void page_add_recordings(json_object *data, struct page_stacks *stacks, const struct usage_history *history);
