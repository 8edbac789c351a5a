/* Sorts processes into the ranks of distributed jobs. A rank's *tree* is the process that its launcher has
 * started, and the descendants that have inherited its number. */
#pragma once

#include "target/job_membership.h"

struct rank_tree {
    struct job_membership membership;
    u32_vec pids; /* parents before their children */
    /* The first was forked by a process that had the number, and that has since ended. */
    bool is_orphan;
};

typedef VEC(struct rank_tree) rank_tree_vec;

/* Launchers are left out, also where they are ranks to the scheduler. The caller frees the vectors. */
rank_tree_vec rank_trees_find(const u32_vec *pids);
