/* Measures the chosen candidates: what each alone keeps, what it shares, and what it contains.
 *
 * A node's owner is only the first of those that refer to it. It would be released with its candidate unless
 * an edge from outside leads to it, directly or through other nodes of the candidate. The candidates do not
 * overlap, so one pass over the edges finds that for all of them. It gives what a dominator tree would, in
 * half the memory. */
#pragma once

#include "examine/holders/candidates.h"
#include "model/holder_list.h"

#define MAX_MEASURED_HOLDERS 20

struct measured_holder {
    struct memory_holder holder; /* without its `shared_with` */
    uint32_t rival;              /* a node outside that refers to the most of its shared bytes, or NO_NODE */
};

/* Fills in one result for each candidate, of which there must be at most MAX_MEASURED_HOLDERS. */
void measure_candidates(const struct proposals *proposals, struct measured_holder *results);
