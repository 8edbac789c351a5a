/* Which threads of a *family* (a process and its descendants, in one EVENT_FAMILY) can never go on, whatever
 * happens outside it.
 *
 * Unlike a lock, a pipe or a socket can be served by several parties, and any one of them is enough. So a
 * cycle of waits is no proof by itself:
 *
 *     A reads a pipe --> B --> A      A and B wait for each other, but C has the pipe's other end too.
 *                    \-> C            While C can run, it may write, and then all go on.
 *
 * The graph therefore works from the other side. First it marks every thread that may go on by itself: one
 * that runs, has a timeout, or waits for anything unknown or outside the family. Then it marks every thread
 * that waits for a marked thread, or for a process that has one, until nothing changes. Each thread that is
 * left waits only for others that are left, so following any of its waits leads into a cycle that is a
 * deadlock.
 *
 * A thread waits for the targets of its *links* (EVENT_WAIT_LINK) if those are complete. Otherwise it waits
 * for the owner of its lock or, if there is none, for any thread of its own process.
 *
 * A thread with WAIT_LINKS_UNPROVED may have a waker that we cannot see, and one with a LINK_BYSTANDER an
 * unlikely one. The same marking spreads that doubt to all that wait for it.
 *
 * The graph points into the model, and is good until that applies the next event. */
#pragma once

#include "model/model.h"

struct family_node {
    struct process *process;
    const struct thread_view *thread;
    bool may_go_on;
    bool may_have_hidden_waker; /* it would go on if some unproved wait were to end */
};

struct family_graph {
    VEC(struct family_node) nodes; /* in the order of pids, and each process's main thread first */
    struct map by_tid;             /* to a node */
    struct map by_pid;             /* to the node of the main thread */
};

/* One wait of a thread that cannot go on. */
struct family_edge {
    const struct family_node *awaited; /* which cannot go on either; NULL if the wait has no target at all */
    const struct event *link;          /* NULL if the wait is inside the thread's own process */
};

/* A thread that has waited for less than `least_stall` counts as one that may go on. */
struct family_graph family_graph_build(const struct model *model, uint64_t least_stall);
void family_graph_free(struct family_graph *graph);
/* Chooses one of the node's waits, always the same. One for another process is preferred. */
struct family_edge family_graph_follow(const struct family_graph *graph, const struct family_node *node);
/* How far down in the family a process is. Pids do not tell, because they wrap around. */
size_t family_count_ancestors(const struct family_graph *graph, uint32_t pid);
/* `index` counts the links of the node's thread. */
const struct event *family_node_link(const struct family_node *node, uint32_t index);
/* Whether the thread waits for a process or a thread that is not in the graph, and so is not blocked. */
bool family_has_link_outside(const struct family_graph *graph, const struct family_node *node);
/* Whether the thread has waited for `least_stall`, without a timeout, for something that is not known to come
 * from outside the family. */
bool thread_waits_for_family(const struct thread_view *thread, uint64_t least_stall);
