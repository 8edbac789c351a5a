/* Who waits for whom among the threads of one snapshot of one process.
 *
 * A thread's *owner* is the thread that holds what it waits for: a lock's holder, the thread that it joins,
 * or the one that runs an initializer. A thread is *stuck* if it has slept for the whole hang timeout,
 * without a timeout of its own, in a wait that nothing outside the process can end. An arrow leads to the
 * owner:
 *
 *     A --> B --> C        B and C are stuck in a cycle, which is a deadlock. A is stuck behind it.
 *           ^     |
 *           +-----+
 *     D --> E              E is running, so D is no part of a deadlock, however long it has waited.
 *     F                    F waits on a condition, which has no owner. Any thread might wake it.
 *
 * Each thread has at most one arrow. So a walk along arrows either ends or comes to exactly one cycle, and
 * every question takes one pass over the threads.
 *
 * The graph points into the process's snapshot, and is good until the model applies the next event. */
#pragma once

#include "detect/analysis.h"

struct wait_node {
    const struct thread_view *owner;        /* NULL if it has none, or none in this snapshot */
    const struct thread_view *first_waiter; /* the threads whose owner this one is, as a linked list */
    const struct thread_view *next_waiter;  /* the next in the list of its own owner */
    bool is_in_cycle;
    bool involves_fork; /* it is inside fork(), or stuck behind a thread that is */
};

struct wait_graph {
    struct analysis *analysis;
    struct process *process;
    thread_view_vec *threads;
    struct wait_node *nodes; /* one for each thread, in the same order */
    uint64_t hang_timeout;   /* how long without progress is too long */
    bool is_frozen;          /* every thread is stuck, or has only been spinning for that long */
};

/* Also fills in, in the snapshot itself, the owners of initializers, which only the probes know. */
struct wait_graph wait_graph_of_snapshot(struct analysis *analysis, struct process *process,
                                         const struct event *snapshot);
void wait_graph_free(struct wait_graph *graph);

/* `thread` must be one of the graph's. */
struct wait_node *wait_graph_node(const struct wait_graph *graph, const struct thread_view *thread);
bool wait_graph_is_stuck(const struct wait_graph *graph, const struct thread_view *thread);

/* Marks a thread, and returns whether it was not marked before. */
typedef bool thread_marker(const struct wait_graph *graph, const struct thread_view *thread);
/* Marks all threads that are stuck behind `thread`, directly or through others. It does not go on past a
 * thread that was marked already. */
void wait_graph_mark_waiters(const struct wait_graph *graph, const struct thread_view *thread,
                             thread_marker *mark);

/* Fills in a finding's blocked threads: `start`, the threads that it waits for, and those that wait for any
 * of them. All the rest become the finding's other threads. */
void wait_graph_list_threads(const struct wait_graph *graph, const struct thread_view *start,
                             struct finding *finding);
