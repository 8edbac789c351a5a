#include "detect/wait_graph.h"

#include <inttypes.h>

#include "base/text.h"

struct wait_graph wait_graph_of_look(struct analysis *analysis, struct process *process,
                                     const struct event *look)
{
    vec_each(thread, &process->look) {
        if (thread->wait != WAIT_ONCE && thread->wait != WAIT_GUARD)
            continue;
        const struct initializer *running = initializers_find(&process->initializers, thread->address);
        const struct initializer *abandoned =
            process->origin ? initializers_find(&process->origin->initializers, thread->address) : NULL;
        if (running) {
            thread->owner = running->tid;
        } else if (abandoned && !thread->owner) {
            thread->owner = abandoned->tid;
            thread->flags |= WAIT_OWNER_GONE;
        }
    }
    return (struct wait_graph){analysis, process, &process->look, look->size};
}

bool wait_is_for_lock(enum wait_kind wait)
{
    return wait >= WAIT_MUTEX;
}

bool wait_graph_is_stuck(const struct wait_graph *graph, const struct thread_view *thread)
{
    return thread->wait >= WAIT_FUTEX && !(thread->flags & (WAIT_TIMED | WAIT_OTHER_PROCESS)) &&
           thread->stalled >= graph->patience;
}

bool wait_graph_is_frozen(const struct wait_graph *graph)
{
    vec_each(thread, graph->threads)
        if (!wait_graph_is_stuck(graph, thread) &&
            (thread->wait != WAIT_SPIN || thread->stalled < graph->patience))
            return false;
    return true;
}

static const struct thread_view *find_thread(const thread_view_vec *threads, uint32_t tid)
{
    vec_each(thread, threads)
        if (thread->tid == tid)
            return thread;
    return NULL;
}

const struct thread_view *wait_graph_owner(const struct wait_graph *graph, const struct thread_view *thread)
{
    return thread->flags & WAIT_OWNER_GONE ? NULL : find_thread(graph->threads, thread->owner);
}

bool wait_graph_leads_to(const struct wait_graph *graph, const struct thread_view *from,
                         const struct thread_view *to)
{
    for (size_t steps = 0; from && steps < graph->threads->count && wait_graph_is_stuck(graph, from);
         steps++) {
        from = wait_graph_owner(graph, from);
        if (from == to)
            return true;
    }
    return false;
}

const struct thread_view *scene_find_thread(const struct fork_scene *scene, uint32_t tid)
{
    return find_thread(&scene->left_behind, tid);
}

const struct thread_view *scene_find_worker(const struct fork_scene *scene, uint32_t runtime)
{
    vec_each(thread, &scene->left_behind)
        if (thread->runtime == runtime && runtime && thread->tid != scene->parent)
            return thread;
    return NULL;
}

static void append_wait(const struct wait_graph *graph, const struct thread_view *thread, char **sentence)
{
    static const struct {
        const char *phrase, *relation;
    } waits[WAIT_KINDS] = {
        [WAIT_NOTHING] = {"is running", NULL},
        [WAIT_SPIN] = {"spins", NULL},
        [WAIT_SLEEP] = {"sleeps or polls", NULL},
        [WAIT_IO] = {"waits in a system call", NULL},
        [WAIT_CHILD] = {"waits for a child process", NULL},
        [WAIT_FUTEX] = {"waits on a futex", NULL},
        [WAIT_CONDITION] = {"waits for a condition that another thread must signal", NULL},
        [WAIT_SEMAPHORE] = {"waits on a semaphore", NULL},
        [WAIT_JOIN] = {"waits to join a thread", ": "},
        [WAIT_MUTEX] = {"waits for a mutex", " held by "},
        [WAIT_RWLOCK] = {"waits for a read-write lock", " held by "},
        [WAIT_ONCE] = {"waits for a once routine", " run by "},
        [WAIT_GUARD] = {"waits for a static local", " being initialized by "},
        [WAIT_LOADER] = {"waits for the loader's lock", " held by "},
        [WAIT_LIBC_LOCK] = {"waits for a lock inside libc", " held by "},
        [WAIT_GIL] = {"waits for Python's global interpreter lock", " held by "},
    };
    const char *relation = waits[thread->wait].relation;
    bool has_variable =
        thread->wait == WAIT_MUTEX || thread->wait == WAIT_RWLOCK || thread->wait == WAIT_ONCE;
    const char *variable =
        has_variable ? variable_name(graph->analysis, graph->process, thread->address) : NULL;
    text_append(sentence, " %s", waits[thread->wait].phrase);
    if (variable)
        text_append(sentence, " (`%s`)", variable);
    if (!relation || !thread->owner)
        return;
    if (thread->owner == thread->tid)
        text_append(sentence, "%sitself", relation);
    else
        text_append(sentence, "%sthread %u", relation, thread->owner);
    if (thread->flags & WAIT_OWNER_GONE)
        text_append(sentence, ", which this process does not have");
}

static void add_link(const struct wait_graph *graph, const struct thread_view *thread,
                     struct finding *finding)
{
    struct catalog *catalog = graph->analysis->catalog;
    uint32_t fork = stack_find_role(catalog, thread->stack, FRAME_FORK);
    char *sentence = must_format("Thread %u, in ", thread->tid);
    if (fork && stack_skip_runtime(catalog, thread->stack) != stack_skip_runtime(catalog, fork))
        text_append(&sentence, "the fork handler %s,", stack_culprit(catalog, thread->stack));
    else
        text_append(&sentence, "%s%s,", fork ? "the fork by " : "", stack_culprit(catalog, thread->stack));
    append_wait(graph, thread, &sentence);
    text_append(&sentence, ".");
    vec_push(&finding->chain, sentence);
    vec_push(&finding->blocked, *thread);
}

static bool is_listed(const struct finding *finding, const struct thread_view *thread)
{
    return find_thread(&finding->blocked, thread->tid);
}

static bool has_twin(const struct wait_graph *graph, const struct thread_view *thread)
{
    vec_each(other, graph->threads)
        if (other != thread && other->stack == thread->stack)
            return true;
    return false;
}

static void add_bystander(const struct thread_view *thread, struct finding *finding)
{
    vec_each(group, &finding->bystanders) {
        if (group->first.stack == thread->stack) {
            vec_push(&group->tids, thread->tid);
            return;
        }
    }
    struct thread_group group = {.first = *thread};
    vec_push(&group.tids, thread->tid);
    vec_push(&finding->bystanders, group);
}

void wait_graph_explain(const struct wait_graph *graph, const struct thread_view *start,
                        struct finding *finding)
{
    bool is_open_ended = false;
    for (const struct thread_view *at = start; at && !is_listed(finding, at);
         at = wait_graph_owner(graph, at)) {
        add_link(graph, at, finding);
        is_open_ended = !at->owner;
    }

    /* A wait with no owner may be for any thread that cannot go on. A row of equal stacks is an idle pool. */
    vec_each(thread, graph->threads)
        if (is_open_ended && !is_listed(finding, thread) && wait_graph_is_stuck(graph, thread) &&
            !thread->owner && (wait_is_for_lock(thread->wait) || !has_twin(graph, thread)))
            add_link(graph, thread, finding);
    for (size_t i = 0; i < finding->blocked.count; i++)
        vec_each(thread, graph->threads)
            if (thread->owner == finding->blocked.items[i].tid && !is_listed(finding, thread))
                add_link(graph, thread, finding);
    vec_each(thread, graph->threads)
        if (!is_listed(finding, thread))
            add_bystander(thread, finding);
}
