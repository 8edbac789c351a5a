#include "detect/wait_graph.h"

#include <assert.h>

#include "detect/common_facts.h"
#include "model/thread_details.h"

typedef VEC(const struct thread_view *) thread_list;

static size_t index_of(const struct wait_graph *graph, const struct thread_view *thread)
{
    size_t index = (size_t)(thread - graph->threads->items);
    assert(index < graph->threads->count);
    return index;
}

struct wait_node *wait_graph_node(const struct wait_graph *graph, const struct thread_view *thread)
{
    return &graph->nodes[index_of(graph, thread)];
}

static const struct thread_view *owner_of(const struct wait_graph *graph, const struct thread_view *thread)
{
    return wait_graph_node(graph, thread)->owner;
}

bool wait_graph_is_stuck(const struct wait_graph *graph, const struct thread_view *thread)
{
    bool may_end_without_other_threads =
        !wait_traits_of(thread->wait)->needs_waking || thread->flags & (WAIT_TIMED | WAIT_OTHER_PROCESS);
    return !may_end_without_other_threads && thread->stalled >= graph->hang_timeout;
}

/* Neither a once flag nor a static local's guard says who runs the initializer. The probes have seen it
 * begin, in this process or, before the fork, in its parent. */
static void fill_in_initializer_owner(const struct process *process, struct thread_view *waiter)
{
    const struct initializer *running = initializers_find(&process->initializers, waiter->address);
    if (running) {
        waiter->owner = (struct thread_id){running->tid, process->pid};
        return;
    }
    if (!process->birth_fork || waiter->owner.tid)
        return;
    const struct initializer *in_parent =
        initializers_find(&process->birth_fork->initializers, waiter->address);
    if (in_parent) {
        waiter->owner = (struct thread_id){in_parent->tid, process->birth_fork->parent};
        waiter->flags |= WAIT_OWNER_GONE;
    }
}

static void link_waiters_to_owners(const struct wait_graph *graph)
{
    struct map by_tid = {0}; /* by tid + 1 */
    vec_each(thread, graph->threads)
        map_put(&by_tid, thread->tid + 1ULL)->pointer = thread;
    /* Each waiter is put at the head of its list, so going backwards leaves the lists in order. */
    for (size_t i = graph->threads->count; i--;) {
        const struct thread_view *waiter = &graph->threads->items[i];
        const struct thread_view *owner = map_get_pointer(&by_tid, waiter->owner.tid + 1ULL);
        if (!owner || waiter->flags & WAIT_OWNER_GONE)
            continue;
        struct wait_node *owners_node = wait_graph_node(graph, owner);
        graph->nodes[i].owner = owner;
        graph->nodes[i].next_waiter = owners_node->first_waiter;
        owners_node->first_waiter = waiter;
    }
    map_free(&by_tid);
}

static void mark_cycle(const struct wait_graph *graph, const struct thread_view *member)
{
    while (!wait_graph_node(graph, member)->is_in_cycle) {
        wait_graph_node(graph, member)->is_in_cycle = true;
        member = owner_of(graph, member);
    }
}

/* Walks from each thread along the arrows of stuck threads, and numbers the walks. A walk that comes to a
 * thread with its own number has found a cycle. One that comes to an earlier walk's thread can find nothing
 * new. */
static void find_cycles(const struct wait_graph *graph)
{
    size_t count = graph->threads->count;
    size_t *walk_of =
        must_alloc((count + 1) * sizeof(*walk_of)); /* for each thread; 0 until one reaches it */
    for (size_t walk = 1; walk <= count; walk++) {
        const struct thread_view *at = &graph->threads->items[walk - 1];
        while (at && wait_graph_is_stuck(graph, at) && !walk_of[index_of(graph, at)]) {
            walk_of[index_of(graph, at)] = walk;
            at = owner_of(graph, at);
        }
        if (at && walk_of[index_of(graph, at)] == walk)
            mark_cycle(graph, at);
    }
    free(walk_of);
}

void wait_graph_mark_waiters(const struct wait_graph *graph, const struct thread_view *thread,
                             thread_marker *mark)
{
    thread_list to_visit = {0};
    vec_push(&to_visit, thread);
    while (to_visit.count) {
        const struct thread_view *owner = to_visit.items[--to_visit.count];
        for (const struct thread_view *waiter = wait_graph_node(graph, owner)->first_waiter; waiter;
             waiter = wait_graph_node(graph, waiter)->next_waiter)
            if (wait_graph_is_stuck(graph, waiter) && mark(graph, waiter))
                vec_push(&to_visit, waiter);
    }
    vec_free(&to_visit);
}

static bool mark_as_involving_fork(const struct wait_graph *graph, const struct thread_view *thread)
{
    struct wait_node *node = wait_graph_node(graph, thread);
    bool is_new = !node->involves_fork;
    node->involves_fork = true;
    return is_new;
}

static bool is_frozen(const struct wait_graph *graph)
{
    vec_each(thread, graph->threads) {
        bool only_spins = thread->wait == WAIT_SPIN && thread->stalled >= graph->hang_timeout;
        if (!only_spins && !wait_graph_is_stuck(graph, thread))
            return false;
    }
    return true;
}

struct wait_graph wait_graph_of_snapshot(struct analysis *analysis, struct process *process,
                                         const struct event *snapshot)
{
    struct wait_graph graph = {.analysis = analysis,
                               .process = process,
                               .threads = &process->snapshot,
                               .nodes = must_alloc((process->snapshot.count + 1) * sizeof(struct wait_node)),
                               .hang_timeout = snapshot->snapshot.hang_timeout};
    vec_each(thread, graph.threads)
        if (thread->wait == WAIT_ONCE || thread->wait == WAIT_GUARD)
            fill_in_initializer_owner(process, thread);
    link_waiters_to_owners(&graph);
    find_cycles(&graph);
    vec_each(thread, graph.threads)
        if (thread->flags & WAIT_IN_FORK && mark_as_involving_fork(&graph, thread))
            wait_graph_mark_waiters(&graph, thread, mark_as_involving_fork);
    graph.is_frozen = is_frozen(&graph);
    return graph;
}

void wait_graph_free(struct wait_graph *graph)
{
    free(graph->nodes);
}

/* A finding's list of blocked threads, while it is being made. */
struct listing {
    const struct wait_graph *graph;
    struct finding *finding;
    thread_list listed; /* the same threads as the finding has, but as the graph's */
    bool *is_listed;    /* for each of the graph's threads */
};

static bool is_listed(const struct listing *listing, const struct thread_view *thread)
{
    return listing->is_listed[index_of(listing->graph, thread)];
}

static void list_once(struct listing *listing, const struct thread_view *thread)
{
    const struct wait_graph *graph = listing->graph;
    if (is_listed(listing, thread))
        return;
    listing->is_listed[index_of(graph, thread)] = true;
    vec_push(&listing->listed, thread);
    finding_add_waiter(graph->analysis, listing->finding, graph->process, thread, &graph->process->links);
}

/* Lists `start` and follows the arrows from it. Returns the last thread that was listed. */
static const struct thread_view *list_owners(struct listing *listing, const struct thread_view *start)
{
    const struct thread_view *last = start;
    for (const struct thread_view *at = start; at && !is_listed(listing, at);
         at = owner_of(listing->graph, at)) {
        list_once(listing, at);
        last = at;
    }
    return last;
}

static bool is_stuck_without_owner(const struct wait_graph *graph, const struct thread_view *thread)
{
    return !thread->owner.tid && wait_graph_is_stuck(graph, thread);
}

/* Lists the stuck threads whose waits have no owner, first those that wait for a lock. Of the others, several
 * with one stack are an idle pool and are left out. */
static void list_waits_without_owner(struct listing *listing)
{
    const struct wait_graph *graph = listing->graph;
    struct map threads_with_stack = {0}; /* stack + 1, to a count */
    vec_each(thread, graph->threads)
        map_put(&threads_with_stack, thread->stack + 1ULL)->value++;
    vec_each(thread, graph->threads)
        if (is_stuck_without_owner(graph, thread) && wait_traits_of(thread->wait)->is_for_lock)
            list_once(listing, thread);
    vec_each(thread, graph->threads)
        if (is_stuck_without_owner(graph, thread) && map_get(&threads_with_stack, thread->stack + 1ULL) == 1)
            list_once(listing, thread);
    map_free(&threads_with_stack);
}

/* Lists those who wait on a condition that is being destroyed, and of several with one stack the first. */
static void list_condition_waiters(struct listing *listing, const struct thread_view *destroyer)
{
    const struct wait_graph *graph = listing->graph;
    struct map linked = {0}; /* by tid + 1 */
    struct map stacks = {0}; /* by stack + 1 */
    for (uint32_t i = 0; i < destroyer->links; i++)
        map_put(&linked, graph->process->links.items[destroyer->first_link + i].link.to.tid + 1ULL)->value =
            true;
    vec_each(thread, graph->threads) {
        if (!map_get(&linked, thread->tid + 1ULL) || map_get(&stacks, thread->stack + 1ULL))
            continue;
        map_put(&stacks, thread->stack + 1ULL)->value = true;
        list_once(listing, thread);
    }
    map_free(&linked);
    map_free(&stacks);
}

/* Lists all that wait for a listed thread. The list grows during the loop, so their waiters follow too. */
static void list_waiters(struct listing *listing)
{
    const struct wait_graph *graph = listing->graph;
    for (size_t i = 0; i < listing->listed.count; i++) {
        const struct wait_node *owner = wait_graph_node(graph, listing->listed.items[i]);
        for (const struct thread_view *waiter = owner->first_waiter; waiter;
             waiter = wait_graph_node(graph, waiter)->next_waiter)
            list_once(listing, waiter);
    }
}

static void group_other_threads(const struct listing *listing)
{
    struct finding *finding = listing->finding;
    struct map group_of_stack = {0}; /* stack + 1, to an index + 1 */
    vec_each(thread, listing->graph->threads) {
        if (is_listed(listing, thread))
            continue;
        struct map_entry *group = map_put(&group_of_stack, thread->stack + 1ULL);
        if (!group->value) {
            vec_push(&finding->other_threads, (struct thread_group){.first = *thread});
            group->value = finding->other_threads.count;
        }
        vec_push(&finding->other_threads.items[group->value - 1].tids, thread->tid);
    }
    map_free(&group_of_stack);
}

/* Whether it holds the GIL, and waits for no other thread. */
static bool is_starving_others(const struct wait_graph *graph, const struct thread_view *thread)
{
    return thread_detail(thread, &graph->process->links, DETAIL_GIL_HELD) &&
           !wait_graph_is_stuck(graph, thread);
}

void wait_graph_list_threads(const struct wait_graph *graph, const struct thread_view *start,
                             struct finding *finding)
{
    struct listing listing = {graph, finding, .is_listed = must_alloc(graph->threads->count * sizeof(bool))};
    const struct thread_view *last = list_owners(&listing, start);
    if (start->wait == WAIT_CONDITION_DESTROY)
        list_condition_waiters(&listing, start);
    /* If the last wait has no owner, it may be for any other thread that cannot go on. */
    else if (!last->owner.tid && !is_starving_others(graph, last))
        list_waits_without_owner(&listing);
    list_waiters(&listing);
    group_other_threads(&listing);
    vec_free(&listing.listed);
    free(listing.is_listed);
}
