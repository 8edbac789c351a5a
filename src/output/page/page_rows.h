/* The *rows* of the page's profile. A profile can have millions of stacks, so only the largest get a row of
 * their own. Each stack counts in exactly one row, and the stacks of a row have the same origin
 * (model/origin.h). So the totals are exact, and so are the figures of each line.
 *
 * - The largest stacks by each measure are whole.
 * - Others lose the library frames that the user's own code has called. Those that are then alike share a
 * row.
 * - All that are left lose their callers too, so that there is one row for each origin. */
#pragma once

#include "output/page/page_stacks.h"
#include "output/page/usage_history.h"

/* Adds `rows` to the data: in pairs, a row's node and the frame of its origin. Returns a map that gives the
 * index of each stack's row plus one, by stack + 1. The caller frees it. */
struct map page_add_rows(json_object *data, struct page_stacks *stacks, const struct usage_history *history);
