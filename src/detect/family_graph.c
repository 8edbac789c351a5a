#include "detect/family_graph.h"

#include <assert.h>

/* Reused pids can make a loop of parents. */
#define MOST_ANCESTORS 64

bool thread_waits_for_family(const struct thread_view *thread, uint64_t least_stall)
{
    if (thread->stalled < least_stall || thread->flags & WAIT_TIMED)
        return false;
    return thread->flags & WAIT_LINKS_COMPLETE || wait_traits_of(thread->wait)->needs_waking;
}

const struct event *family_node_link(const struct family_node *node, uint32_t index)
{
    assert(index < node->thread->links);
    return &node->process->family_snapshot.links.items[node->thread->first_link + index];
}

/* A tid of 0 stands for a whole process, which its main thread represents. NULL if it is not in
 * the family. */
static struct family_node *find_node(const struct family_graph *graph, struct thread_id id)
{
    return id.tid ? map_get_pointer(&graph->by_tid, id.tid) : map_get_pointer(&graph->by_pid, id.pid);
}

static bool has_complete_links(const struct thread_view *thread)
{
    return thread->flags & WAIT_LINKS_COMPLETE;
}

static bool may_depend_on_other_process(const struct thread_view *thread)
{
    return thread->flags & (WAIT_OWNER_GONE | WAIT_OTHER_PROCESS);
}

/* What a thread without complete links waits for: the owner of its lock, or else its whole process. */
static struct thread_id awaited_in_own_process(const struct thread_view *thread)
{
    return (struct thread_id){may_depend_on_other_process(thread) ? 0 : thread->owner.tid, thread->pid};
}

static bool does_link_count(const struct event *link, bool heeds_doubts)
{
    return heeds_doubts || !(link->flags & LINK_BYSTANDER);
}

static bool has_link_outside(const struct family_graph *graph, const struct family_node *node,
                             bool heeds_doubts)
{
    for (uint32_t i = 0; i < node->thread->links; i++) {
        const struct event *link = family_node_link(node, i);
        if (does_link_count(link, heeds_doubts) && !find_node(graph, link->link.to))
            return true;
    }
    return false;
}

bool family_has_link_outside(const struct family_graph *graph, const struct family_node *node)
{
    return has_link_outside(graph, node, /*heeds_doubts=*/false);
}

/* Whether the thread may go on even if no other thread of the family does. */
static bool may_go_on_by_itself(const struct family_graph *graph, const struct family_node *node,
                                uint64_t least_stall, bool heeds_doubts)
{
    const struct thread_view *thread = node->thread;
    if (heeds_doubts && thread->flags & WAIT_LINKS_UNPROVED)
        return true;
    if (!thread_waits_for_family(thread, least_stall))
        return true;
    if (has_complete_links(thread))
        return has_link_outside(graph, node, heeds_doubts);
    if (may_depend_on_other_process(thread))
        return true;
    if (thread->owner.tid)
        return !find_node(graph, thread->owner);
    /* A main thread that waits for nobody in particular is idle by design. Any other thread that does so is a
     * helper, which waits for work from its own process. */
    return node == map_get_pointer(&graph->by_pid, thread->pid);
}

/* The state of marking the threads that may go on. */
struct marking {
    struct family_graph *graph;
    bool heeds_doubts;
    struct map waiters; /* by waiter_key() of a thread or process: a u32_vec of the nodes that wait for it */
    u32_vec to_visit;   /* nodes that are marked, but whose waiters are not yet */
};

/* Threads and processes get keys that cannot collide, and none gets 0. */
static uint64_t waiter_key(struct thread_id awaited)
{
    return awaited.tid ? awaited.tid : (1ULL << 32) + awaited.pid;
}

static void add_waiter(struct marking *marking, struct thread_id awaited, uint32_t index)
{
    struct map_entry *entry = map_put(&marking->waiters, waiter_key(awaited));
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(u32_vec));
    u32_vec *waiters = entry->pointer;
    vec_push(waiters, index);
}

static void add_waits_of(struct marking *marking, uint32_t index)
{
    const struct family_node *node = &marking->graph->nodes.items[index];
    if (!has_complete_links(node->thread)) {
        add_waiter(marking, awaited_in_own_process(node->thread), index);
        return;
    }
    for (uint32_t i = 0; i < node->thread->links; i++)
        if (does_link_count(family_node_link(node, i), marking->heeds_doubts))
            add_waiter(marking, family_node_link(node, i)->link.to, index);
}

static void mark(struct marking *marking, uint32_t index)
{
    struct family_node *node = &marking->graph->nodes.items[index];
    if (node->may_go_on)
        return;
    node->may_go_on = true;
    vec_push(&marking->to_visit, index);
}

/* Empties the list, so that a process with many threads does not have it gone through for each. */
static void mark_waiters_of(struct marking *marking, struct thread_id awaited)
{
    u32_vec *waiters = map_get_pointer(&marking->waiters, waiter_key(awaited));
    while (waiters && waiters->count)
        mark(marking, waiters->items[--waiters->count]);
}

/* With `heeds_doubts`, a hidden party or a bystander is taken to end a wait too. */
static void mark_threads_that_may_go_on(struct family_graph *graph, uint64_t least_stall, bool heeds_doubts)
{
    struct marking marking = {.graph = graph, .heeds_doubts = heeds_doubts};
    for (uint32_t index = 0; index < graph->nodes.count; index++) {
        const struct family_node *node = &graph->nodes.items[index];
        if (may_go_on_by_itself(graph, node, least_stall, heeds_doubts))
            mark(&marking, index);
        else
            add_waits_of(&marking, index);
    }
    while (marking.to_visit.count) {
        uint32_t index = marking.to_visit.items[--marking.to_visit.count];
        const struct thread_view *thread = graph->nodes.items[index].thread;
        mark_waiters_of(&marking, (struct thread_id){.tid = thread->tid});
        mark_waiters_of(&marking, (struct thread_id){.pid = thread->pid});
    }
    map_each(entry, &marking.waiters)
        vec_free((u32_vec *)entry->pointer);
    map_free_with_values(&marking.waiters);
    vec_free(&marking.to_visit);
}

/* In the order of pids, so that the findings do not depend on the order of a hash table. */
static void add_nodes(struct family_graph *graph, const struct model *model)
{
    u64_vec pids = {0};
    map_each(entry, &model->processes)
        vec_push(&pids, entry->key);
    vec_sort(&pids, compare_u64);
    vec_each(pid, &pids) {
        struct process *process = model_find_process(model, (uint32_t)*pid);
        vec_each(thread, &process->family_snapshot.threads)
            if (thread->tid)
                vec_push(&graph->nodes, (struct family_node){.process = process, .thread = thread});
    }
    vec_free(&pids);
}

struct family_graph family_graph_build(const struct model *model, uint64_t least_stall)
{
    struct family_graph graph = {0};
    add_nodes(&graph, model);
    /* Backwards, so that the first node of each process is the one that stays in `by_pid`. */
    for (size_t i = graph.nodes.count; i--;) {
        struct family_node *node = &graph.nodes.items[i];
        map_put(&graph.by_tid, node->thread->tid)->pointer = node;
        map_put(&graph.by_pid, node->process->pid)->pointer = node;
    }
    mark_threads_that_may_go_on(&graph, least_stall, /*heeds_doubts=*/true);
    vec_each(node, &graph.nodes) {
        node->may_have_hidden_waker = node->may_go_on;
        node->may_go_on = false;
    }
    mark_threads_that_may_go_on(&graph, least_stall, /*heeds_doubts=*/false);
    return graph;
}

void family_graph_free(struct family_graph *graph)
{
    vec_free(&graph->nodes);
    map_free(&graph->by_tid);
    map_free(&graph->by_pid);
}

size_t family_count_ancestors(const struct family_graph *graph, uint32_t pid)
{
    size_t count = 0;
    const struct family_node *node = map_get_pointer(&graph->by_pid, pid);
    for (; node && node->process->parent && count < MOST_ANCESTORS; count++)
        node = map_get_pointer(&graph->by_pid, node->process->parent);
    return count;
}

/* The link to the other process that is highest in the family or, failing that, the last link. Workers
 * inherit the ends of their parent's pipes, but it is the parent that should use them. For a shared lock it
 * is the link to the holder. NULL if the links do not count. */
static const struct event *choose_link(const struct family_graph *graph, const struct family_node *node)
{
    if (!has_complete_links(node->thread) || !node->thread->links)
        return NULL;
    if (node->thread->wait == WAIT_SHARED_LOCK)
        return family_node_link(node, 0);
    const struct event *chosen = family_node_link(node, node->thread->links - 1);
    size_t fewest = SIZE_MAX;
    for (uint32_t i = 0; i < node->thread->links; i++) {
        const struct event *link = family_node_link(node, i);
        size_t ancestors = family_count_ancestors(graph, link->link.to.pid);
        if (link->link.to.pid != node->thread->pid && ancestors < fewest) {
            chosen = link;
            fewest = ancestors;
        }
    }
    return chosen;
}

struct family_edge family_graph_follow(const struct family_graph *graph, const struct family_node *node)
{
    const struct event *link = choose_link(graph, node);
    struct thread_id awaited = link ? link->link.to : awaited_in_own_process(node->thread);
    return (struct family_edge){find_node(graph, awaited), link};
}
