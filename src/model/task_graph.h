/* Finds the tasks that wait for each other.
 *
 * A task is *stuck* if nothing but stuck tasks could end its wait. Most waits end as soon as one of the
 * linked tasks goes on: any holder may release a semaphore. One with TASK_NEEDS_ALL, such as a gather, ends
 * only when all of them have. So all tasks start out as stuck, and those that could go on are taken away
 * until no more can be. Each task that remains waits for another that remains, its *blocker*. Following
 * blockers therefore always leads into a cycle. The time is linear in the tasks and links. */
#pragma once

#include "model/tasks.h"

struct task_node {
    const struct task_view *blocker; /* NULL unless the task is stuck */
    const struct task_view *cycle;   /* the same member for all tasks that are in one cycle or behind it */
    bool is_in_cycle;
};

/* Returns a node for each task of the list, in the same order, from malloc. A task that has stalled for less
 * than `least_stall` counts as one that could go on. */
struct task_node *task_graph_solve(const struct task_list *list, uint64_t least_stall);
