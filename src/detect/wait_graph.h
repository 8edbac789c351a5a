/* Who waits for whom among the threads of one snapshot, and how to put that into words. */
#pragma once

#include "detect/detector.h"

/* A thread waits for at most one other, so each question below takes one pass over the threads. */
struct wait_node {
    const struct thread_view *owner;
    const struct thread_view *first_waiter, *next_waiter; /* those whose owner this is, and has this one's */
    size_t visit;
    bool is_in_cycle;
    bool involves_fork; /* it is in a fork, or stuck behind a thread that is */
};

struct wait_graph {
    struct analysis *analysis;
    struct process *process;
    thread_view_vec *threads;
    struct wait_node *nodes; /* one for each thread */
    uint64_t hang_timeout;   /* how long without progress is too long */
    bool is_frozen;          /* no thread has done anything for that long; spinning counts as nothing */
};

typedef VEC(const struct thread_view *) thread_list;

/* Fills in the owners that only the probes know. */
struct wait_graph wait_graph_of_snapshot(struct analysis *analysis, struct process *process,
                                         const struct event *snapshot);

void wait_graph_free(struct wait_graph *graph);
struct wait_node *wait_graph_node(const struct wait_graph *graph, const struct thread_view *thread);

/* Asleep for too long, and only a thread of this process can wake it. */
bool wait_graph_is_stuck(const struct wait_graph *graph, const struct thread_view *thread);
/* Appends all that are stuck behind the listed threads, as far as `is_new` says so. It must say so only once.
 */
void wait_graph_add_waiters(const struct wait_graph *graph, thread_list *list,
                            bool (*is_new)(const struct wait_graph *graph, const struct thread_view *thread));

/* Fills a finding's chain, blocked threads and bystanders, starting from the thread that hangs. */
void wait_graph_explain(const struct wait_graph *graph, const struct thread_view *start,
                        struct finding *finding);

const struct thread_view *scene_find_thread(const struct fork_scene *scene, uint32_t tid);
const struct thread_view *scene_find_worker(const struct fork_scene *scene, uint32_t runtime);
