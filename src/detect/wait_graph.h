/* Who waits for whom among the threads of one look, and how to put that into words. */
#pragma once

#include "detect/detector.h"

struct wait_graph {
    struct analysis *analysis;
    struct process *process;
    thread_view_vec *threads;
    uint64_t patience; /* how long without progress is too long */
};

/* Fills in the owners that only the probes know. */
struct wait_graph wait_graph_of_look(struct analysis *analysis, struct process *process,
                                     const struct event *look);

bool wait_is_for_lock(enum wait_kind wait);
/* Asleep for too long, and only a thread of this process can wake it. */
bool wait_graph_is_stuck(const struct wait_graph *graph, const struct thread_view *thread);
/* No thread has done anything for too long; spinning counts as nothing. */
bool wait_graph_is_frozen(const struct wait_graph *graph);
const struct thread_view *wait_graph_owner(const struct wait_graph *graph, const struct thread_view *thread);
/* Whether following owners from `from`, through stuck threads only, reaches `to`. */
bool wait_graph_leads_to(const struct wait_graph *graph, const struct thread_view *from,
                         const struct thread_view *to);

/* Fills a finding's chain, blocked threads and bystanders, starting from the thread that hangs. */
void wait_graph_explain(const struct wait_graph *graph, const struct thread_view *start,
                        struct finding *finding);

const struct thread_view *scene_find_thread(const struct fork_scene *scene, uint32_t tid);
const struct thread_view *scene_find_worker(const struct fork_scene *scene, uint32_t runtime);
