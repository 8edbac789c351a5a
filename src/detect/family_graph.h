/* Which threads of an EVENT_FAMILY can never go on, whatever happens outside. */
#pragma once

#include "detect/detector.h"

struct family_node {
    struct process *process;
    const struct thread_view *thread;
    bool may_go_on;
    size_t visit;
};

struct family_graph {
    VEC(struct family_node) nodes; /* by process, each with its first thread first */
    struct map by_tid, by_pid;     /* to a node; the second to a process's first */
};

/* A thread counts as still once it has waited for `least_stall`. */
struct family_graph family_graph_build(const struct model *model, uint64_t least_stall);
void family_graph_free(struct family_graph *graph);
/* For a thread that cannot go on: one that it waits for, which cannot either. `link` gets the link that leads
 * there, or NULL. */
struct family_node *family_graph_next(const struct family_graph *graph, const struct family_node *node,
                                      const struct event **link);
/* Whether it waits, without a timeout, for something that is not known to come from outside. */
bool thread_waits_for_family(const struct thread_view *thread);
