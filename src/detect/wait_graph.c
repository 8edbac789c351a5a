#include "detect/wait_graph.h"

#include <inttypes.h>

#include "base/text.h"
#include "detect/wait_words.h"

static void add_owners_of_initializers(struct process *process)
{
    vec_each(thread, &process->snapshot) {
        if (thread->wait != WAIT_ONCE && thread->wait != WAIT_GUARD)
            continue;
        const struct initializer *running = initializers_find(&process->initializers, thread->address);
        const struct initializer *abandoned =
            process->origin ? initializers_find(&process->origin->initializers, thread->address) : NULL;
        if (running) {
            thread->owner = (struct thread_id){running->tid, process->pid};
        } else if (abandoned && !thread->owner.tid) {
            thread->owner = (struct thread_id){abandoned->tid, process->origin->parent};
            thread->flags |= WAIT_OWNER_GONE;
        }
    }
}

struct wait_node *wait_graph_node(const struct wait_graph *graph, const struct thread_view *thread)
{
    return &graph->nodes[thread - graph->threads->items];
}

static void link_owners(const struct wait_graph *graph)
{
    struct map by_tid = {0};
    vec_each(thread, graph->threads)
        map_put(&by_tid, thread->tid + 1ULL)->pointer = thread;
    for (size_t i = graph->threads->count; i--;) {
        const struct thread_view *thread = &graph->threads->items[i];
        struct wait_node *node = &graph->nodes[i];
        if (thread->flags & WAIT_OWNER_GONE ||
            !(node->owner = map_get_pointer(&by_tid, thread->owner.tid + 1ULL)))
            continue;
        node->next_waiter = wait_graph_node(graph, node->owner)->first_waiter;
        wait_graph_node(graph, node->owner)->first_waiter = thread;
    }
    map_free(&by_tid);
}

static void find_cycles(const struct wait_graph *graph)
{
    for (size_t visit = 1; visit <= graph->threads->count; visit++) {
        const struct thread_view *at = &graph->threads->items[visit - 1];
        for (; at && wait_graph_is_stuck(graph, at) && !wait_graph_node(graph, at)->visit;
             at = wait_graph_node(graph, at)->owner)
            wait_graph_node(graph, at)->visit = visit;
        for (; at && wait_graph_node(graph, at)->visit == visit && !wait_graph_node(graph, at)->is_in_cycle;
             at = wait_graph_node(graph, at)->owner)
            wait_graph_node(graph, at)->is_in_cycle = true;
    }
}

void wait_graph_add_waiters(const struct wait_graph *graph, thread_list *list,
                            bool (*is_new)(const struct wait_graph *graph, const struct thread_view *thread))
{
    for (size_t i = 0; i < list->count; i++)
        for (const struct thread_view *waiter = wait_graph_node(graph, list->items[i])->first_waiter; waiter;
             waiter = wait_graph_node(graph, waiter)->next_waiter)
            if (wait_graph_is_stuck(graph, waiter) && is_new(graph, waiter))
                vec_push(list, waiter);
}

static bool mark_as_behind_fork(const struct wait_graph *graph, const struct thread_view *thread)
{
    bool is_new = !wait_graph_node(graph, thread)->involves_fork;
    wait_graph_node(graph, thread)->involves_fork = true;
    return is_new;
}

struct wait_graph wait_graph_of_snapshot(struct analysis *analysis, struct process *process,
                                         const struct event *snapshot)
{
    struct wait_graph graph = {analysis,
                               process,
                               &process->snapshot,
                               must_alloc((process->snapshot.count + 1) * sizeof(struct wait_node)),
                               snapshot->snapshot.hang_timeout,
                               true};
    thread_list behind_forks = {0};
    add_owners_of_initializers(process);
    link_owners(&graph);
    find_cycles(&graph);
    vec_each(thread, graph.threads) {
        graph.is_frozen &= wait_graph_is_stuck(&graph, thread) ||
                           (thread->wait == WAIT_SPIN && thread->stalled >= graph.hang_timeout);
        if (thread->flags & WAIT_IN_FORK && mark_as_behind_fork(&graph, thread))
            vec_push(&behind_forks, thread);
    }
    wait_graph_add_waiters(&graph, &behind_forks, mark_as_behind_fork);
    vec_free(&behind_forks);
    return graph;
}

void wait_graph_free(struct wait_graph *graph)
{
    free(graph->nodes);
}

bool wait_graph_is_stuck(const struct wait_graph *graph, const struct thread_view *thread)
{
    return wait_traits_of(thread->wait)->needs_waking &&
           !(thread->flags & (WAIT_TIMED | WAIT_OTHER_PROCESS)) && thread->stalled >= graph->hang_timeout;
}

const struct thread_view *scene_find_thread(const struct fork_scene *scene, uint32_t tid)
{
    vec_each(thread, &scene->left_behind)
        if (thread->tid == tid)
            return thread;
    return NULL;
}

const struct thread_view *scene_find_worker(const struct fork_scene *scene, uint32_t runtime)
{
    return map_get_pointer(&scene->worker_of_runtime, runtime);
}

struct explanation {
    const struct wait_graph *graph;
    struct finding *finding;
    thread_list listed;
    bool *is_listed; /* for each thread */
};

static bool *listed_flag(const struct explanation *explanation, const struct thread_view *thread)
{
    return &explanation->is_listed[thread - explanation->graph->threads->items];
}

static void add_link(struct explanation *explanation, const struct thread_view *thread)
{
    const struct wait_graph *graph = explanation->graph;
    struct finding *finding = explanation->finding;
    if (*listed_flag(explanation, thread))
        return;
    *listed_flag(explanation, thread) = true;
    vec_push(&explanation->listed, thread);
    struct catalog *catalog = graph->analysis->catalog;
    uint32_t fork = stack_find_role(catalog, thread->stack, FRAME_FORK);
    char *sentence = must_format("Thread %u, in ", thread->tid);
    if (fork && stack_skip_runtime(catalog, thread->stack) != stack_skip_runtime(catalog, fork))
        text_append(&sentence, "the fork handler %s,", stack_culprit(catalog, thread->stack));
    else
        text_append(&sentence, "%s%s,", fork ? "the fork by " : "", stack_culprit(catalog, thread->stack));
    wait_append_words(graph->analysis, graph->process, thread, &graph->process->links, &sentence);
    text_append(&sentence, ".");
    vec_push(&finding->chain, sentence);
    vec_push(&finding->blocked, *thread);
}

static void add_bystanders(const struct explanation *explanation)
{
    struct finding *finding = explanation->finding;
    struct map group_of_stack = {0};
    vec_each(thread, explanation->graph->threads) {
        if (*listed_flag(explanation, thread))
            continue;
        struct map_entry *entry = map_put(&group_of_stack, thread->stack + 1ULL);
        if (!entry->value) {
            vec_push(&finding->bystanders, (struct thread_group){.first = *thread});
            entry->value = finding->bystanders.count;
        }
        vec_push(&finding->bystanders.items[entry->value - 1].tids, thread->tid);
    }
    map_free(&group_of_stack);
}

/* A wait with no owner may be for any thread that cannot go on. A row of equal stacks is an idle pool. */
static void add_ownerless_waits(struct explanation *explanation)
{
    const struct wait_graph *graph = explanation->graph;
    struct map threads_in_stack = {0};
    vec_each(thread, graph->threads)
        map_put(&threads_in_stack, thread->stack + 1ULL)->value++;
    vec_each(thread, graph->threads)
        if (wait_graph_is_stuck(graph, thread) && !thread->owner.tid &&
            (wait_traits_of(thread->wait)->is_for_lock ||
             map_get(&threads_in_stack, thread->stack + 1ULL) == 1))
            add_link(explanation, thread);
    map_free(&threads_in_stack);
}

void wait_graph_explain(const struct wait_graph *graph, const struct thread_view *start,
                        struct finding *finding)
{
    struct explanation explanation = {graph, finding, .is_listed = must_alloc(graph->threads->count)};
    bool is_open_ended = false;
    for (const struct thread_view *at = start; at && !*listed_flag(&explanation, at);
         at = wait_graph_node(graph, at)->owner) {
        add_link(&explanation, at);
        is_open_ended = !at->owner.tid;
    }
    if (is_open_ended)
        add_ownerless_waits(&explanation);
    for (size_t i = 0; i < explanation.listed.count; i++)
        for (const struct thread_view *waiter =
                 wait_graph_node(graph, explanation.listed.items[i])->first_waiter;
             waiter; waiter = wait_graph_node(graph, waiter)->next_waiter)
            add_link(&explanation, waiter);
    add_bystanders(&explanation);
    vec_free(&explanation.listed);
    free(explanation.is_listed);
}
