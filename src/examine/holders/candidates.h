/* The holders that are worth a mention, before they are measured. Several modules propose them.
 *
 * A *candidate* is a path and its *heads*: the nodes that it stands for, with all that they own. No candidate
 * owns another's head. Its *weight* is its total or, if there is a baseline, by how much that has grown.
 *
 * A *baseline* has the totals of an earlier graph, for everything that could become a candidate. */
#pragma once

#include "examine/holders/ownership.h"

struct candidate {
    enum holder_kind kind;
    char *path;
    const char *type; /* for a candidate that is not one Python object: a constant; otherwise NULL */
    u32_vec heads;
    uint64_t weight;
    bool is_in_library; /* its path starts at such a module */
};

/* A zeroed one is empty. */
struct holder_baseline {
    bool is_taken;
    struct map totals; /* by a hash of the path, and also by one of an object's address and type */
    uint64_t whole, garbage;
};

struct proposals {
    /* The caller sets these. Unless they are NULL, `recorded` is filled in and no candidate is kept, or
     * weights are growth since `baseline`. */
    struct graph *graph;
    const struct ownership *ownership;
    struct holder_baseline *recorded;
    const struct holder_baseline *baseline;
    uint64_t least;        /* anything lighter is of no interest */
    uint64_t whole_weight; /* of the process */

    VEC(struct candidate) candidates;
};

/* Returns the weight of something with that path and total, and records the total if that is asked for.
 * `node` is its object, or NO_NODE. `is_new` may be NULL, and is told whether the baseline lacks it. */
uint64_t proposals_weigh(struct proposals *proposals, const char *path, uint32_t node, uint64_t total,
                         bool *is_new);
/* Takes the path and the heads. Candidates with one path are joined. */
void proposals_add(struct proposals *proposals, struct candidate candidate);
/* Weighs a candidate by the totals of its heads, and adds it if that is enough. It takes it either way. */
void proposals_offer(struct proposals *proposals, struct candidate candidate);
/* Sorts the candidates, the heaviest first, and keeps no more than `limit`. */
void proposals_keep_top(struct proposals *proposals, size_t limit);
void proposals_free(struct proposals *proposals);
