#include "detect/family_graph.h"

bool thread_waits_for_family(const struct thread_view *thread)
{
    return !(thread->flags & WAIT_TIMED) &&
           (thread->flags & WAIT_LINKS_COMPLETE || wait_traits_of(thread->wait)->needs_waking);
}

static bool has_owner_here(const struct thread_view *thread)
{
    return thread->owner.tid && !(thread->flags & (WAIT_OWNER_GONE | WAIT_OTHER_PROCESS));
}

/* An idle helper waits for its own process. A first thread that waits for nobody in particular is idle by
 * design. */
static bool is_free_by_itself(const struct family_graph *graph, const struct family_node *node,
                              uint64_t least_stall)
{
    const struct thread_view *thread = node->thread;
    if (thread->stalled < least_stall || !thread_waits_for_family(thread))
        return true;
    if (!(thread->flags & WAIT_LINKS_COMPLETE))
        return thread->flags & (WAIT_OTHER_PROCESS | WAIT_OWNER_GONE) ||
               (has_owner_here(thread) ? !map_get(&graph->by_tid, thread->owner.tid)
                                       : node == map_get_pointer(&graph->by_pid, thread->pid));
    for (uint32_t i = 0; i < thread->links; i++) {
        struct thread_id to = node->process->standing.links.items[thread->first_link + i].link.to;
        if (!map_get(to.tid ? &graph->by_tid : &graph->by_pid, to.tid ? to.tid : to.pid))
            return true;
    }
    return false;
}

static uint64_t key_of(struct thread_id id)
{
    return id.tid ? id.tid : (uint64_t)id.pid << 32;
}

static void add_waiter(struct map *waiters, struct thread_id awaited, uint32_t index)
{
    struct map_entry *entry = map_put(waiters, key_of(awaited) ?: UINT64_MAX);
    u32_vec *list = entry->pointer = entry->pointer ? entry->pointer : must_alloc(sizeof(*list));
    vec_push(list, index);
}

static void release_waiters(struct family_graph *graph, struct map *waiters, struct thread_id freed,
                            u32_vec *to_visit)
{
    u32_vec *list = map_get_pointer(waiters, key_of(freed));
    for (; list && list->count; list->count--) {
        uint32_t index = list->items[list->count - 1];
        if (!graph->nodes.items[index].may_go_on)
            vec_push(to_visit, index);
        graph->nodes.items[index].may_go_on = true;
    }
}

/* A thread may go on if anything that it waits for may, and a process may if any of its threads may. */
static void find_free_threads(struct family_graph *graph, uint64_t least_stall)
{
    struct map waiters = {0};
    u32_vec to_visit = {0};
    for (uint32_t index = 0; index < graph->nodes.count; index++) {
        struct family_node *node = &graph->nodes.items[index];
        const struct thread_view *thread = node->thread;
        if ((node->may_go_on = is_free_by_itself(graph, node, least_stall)))
            vec_push(&to_visit, index);
        else if (!(thread->flags & WAIT_LINKS_COMPLETE))
            add_waiter(&waiters,
                       (struct thread_id){has_owner_here(thread) ? thread->owner.tid : 0, thread->pid},
                       index);
        for (uint32_t i = 0; !node->may_go_on && thread->flags & WAIT_LINKS_COMPLETE && i < thread->links;
             i++)
            add_waiter(&waiters, node->process->standing.links.items[thread->first_link + i].link.to, index);
    }
    while (to_visit.count) {
        const struct thread_view *thread = graph->nodes.items[to_visit.items[--to_visit.count]].thread;
        release_waiters(graph, &waiters, (struct thread_id){thread->tid, 0}, &to_visit);
        release_waiters(graph, &waiters, (struct thread_id){0, thread->pid}, &to_visit);
    }
    map_each(entry, &waiters)
        vec_free((u32_vec *)entry->pointer);
    map_free_with_values(&waiters);
    vec_free(&to_visit);
}

struct family_graph family_graph_build(const struct model *model, uint64_t least_stall)
{
    struct family_graph graph = {0};
    u64_vec pids = {0};
    map_each(entry, &model->processes)
        vec_push(&pids, entry->key);
    vec_sort(&pids, compare_u64);
    vec_each(pid, &pids) {
        struct process *process = model_find_process(model, (uint32_t)*pid);
        vec_each(thread, &process->standing.threads)
            if (thread->tid)
                vec_push(&graph.nodes, (struct family_node){.process = process, .thread = thread});
    }
    for (size_t i = graph.nodes.count; i--;) {
        map_put(&graph.by_tid, graph.nodes.items[i].thread->tid)->pointer = &graph.nodes.items[i];
        map_put(&graph.by_pid, graph.nodes.items[i].process->pid)->pointer = &graph.nodes.items[i];
    }
    vec_free(&pids);
    find_free_threads(&graph, least_stall);
    return graph;
}

void family_graph_free(struct family_graph *graph)
{
    vec_free(&graph->nodes);
    map_free(&graph->by_tid);
    map_free(&graph->by_pid);
}

/* Another process says more than its own does. */
struct family_node *family_graph_next(const struct family_graph *graph, const struct family_node *node,
                                      const struct event **link)
{
    const struct thread_view *thread = node->thread;
    *link = NULL;
    for (uint32_t i = 0; thread->flags & WAIT_LINKS_COMPLETE && i < thread->links &&
                         (!*link || (*link)->link.to.pid == thread->pid);
         i++)
        *link = &node->process->standing.links.items[thread->first_link + i];
    struct thread_id to =
        *link ? (*link)->link.to
              : (struct thread_id){has_owner_here(thread) ? thread->owner.tid : 0, thread->pid};
    return to.tid ? map_get_pointer(&graph->by_tid, to.tid) : map_get_pointer(&graph->by_pid, to.pid);
}
