/* fork-deadlock and deadlock, from one look at threads that have made no progress. */
#include "base/text.h"
#include "detect/wait_graph.h"

/* A fork handler may be waiting for work that other threads are still doing. */
#define PATIENCE_WITH_BUSY_THREADS 3

static bool *reported_flag(const struct wait_graph *graph, const struct thread_view *thread)
{
    return &process_thread(graph->process, thread->tid)->is_hang_reported;
}

static void mark_reported(const struct wait_graph *graph, const struct thread_view *start)
{
    bool is_frozen = wait_graph_is_frozen(graph);
    *reported_flag(graph, start) = true;
    vec_each(thread, graph->threads)
        if (is_frozen || wait_graph_leads_to(graph, thread, start) ||
            wait_graph_leads_to(graph, start, thread))
            *reported_flag(graph, thread) = true;
}

static struct finding *begin(const struct wait_graph *graph, const struct thread_view *thread,
                             enum finding_kind kind, uint64_t identity)
{
    mark_reported(graph, thread);
    struct finding *finding = finding_begin(graph->analysis, graph->process, kind, identity);
    if (finding)
        finding->tid = thread->tid;
    return finding;
}

static uint64_t place_of(const struct wait_graph *graph, uint32_t stack)
{
    return stack_fingerprint(graph->analysis->catalog, stack, FINGERPRINT_FRAMES);
}

static bool is_fork_hung(const struct wait_graph *graph, const struct thread_view *forker)
{
    if (forker->stalled < graph->patience)
        return false;
    bool is_anyone_busy = false;
    vec_each(thread, graph->threads)
        is_anyone_busy |=
            thread != forker && (thread->stalled < graph->patience || thread->wait == WAIT_SLEEP);
    return !is_anyone_busy || wait_graph_leads_to(graph, forker, forker) ||
           forker->stalled >= PATIENCE_WITH_BUSY_THREADS * graph->patience;
}

static char *hint_for_hung_fork(const struct catalog *catalog, uint32_t fork, bool is_in_initializer)
{
    if (stack_find_role(catalog, fork, FRAME_SIGNAL))
        return must_copy(
            "fork takes the allocator's locks, and the code that the signal interrupted may hold "
            "one. In a signal handler use _Fork or vfork, which take none.");
    if (is_in_initializer)
        return must_copy("Run this initializer once before other threads start (for CUDA: call cudaSetDevice "
                         "first), or make the fork handler wait for no thread that needs it.");
    return must_copy(
        "A fork handler runs for every fork in the process, other libraries' too, so it must not "
        "wait for what the caller of fork holds. posix_spawn runs no handlers.");
}

static void report_hung_fork(const struct wait_graph *graph, const struct thread_view *forker)
{
    struct catalog *catalog = graph->analysis->catalog;
    uint32_t fork = stack_find_role(catalog, forker->stack, FRAME_FORK);
    struct finding *finding =
        begin(graph, forker, FINDING_FORK_DEADLOCK, place_of(graph, fork ? fork : forker->stack));
    if (!finding)
        return;
    struct initializer around = {.word = forker->running_once,
                                 .stack = stack_find_role(catalog, fork, FRAME_ONCE_CALL)};
    vec_each(initializer, &graph->process->initializers)
        if (initializer->tid == forker->tid)
            around = *initializer;

    finding->message =
        must_format("the fork by %s does not return", stack_culprit(catalog, fork ? fork : forker->stack));
    if (around.stack) {
        char *what = initializer_describe(graph->analysis, graph->process, &around);
        text_append(&finding->message, ", and it is inside %s", what);
        vec_push(&finding->chain, must_format("Thread %u forks inside %s.", forker->tid, what));
        free(what);
    }
    finding_set_stack(finding, STACK_MAIN, fork ? fork : forker->stack, "Forked");
    finding->hint = hint_for_hung_fork(catalog, fork, around.stack);
    wait_graph_explain(graph, forker, finding);
    finding_publish(graph->analysis, finding);
}

static bool is_general_code(const struct catalog *catalog, uint32_t stack)
{
    return stack_module_flags(catalog, stack) & (MODULE_PROGRAM | MODULE_INTERPRETER);
}

/* A thread of the pool that `thread` seems to wait for, which only the parent has. */
static const struct thread_view *
find_absent_worker(const struct wait_graph *graph, const struct thread_view *thread, const struct event *look)
{
    const struct catalog *catalog = graph->analysis->catalog;
    const struct fork_scene *scene = graph->process->origin;
    uint32_t site = stack_skip_runtime(catalog, thread->stack);
    const struct thread_view *worker = scene_find_worker(scene, stack_frame(catalog, site)->module);
    if (thread->wait == WAIT_SPIN) {
        /* One library's parallel code may spin on a pool that another provides, further down the stack. */
        for (uint32_t at = site; at && !worker; at = stack_caller(catalog, at))
            if (!is_general_code(catalog, at))
                worker = scene_find_worker(scene, stack_frame(catalog, at)->module);
    } else if (worker && thread->tid != graph->process->pid && thread->runtime == worker->runtime) {
        /* A worker that the child has started for itself is merely idle. */
        worker = NULL;
    }
    /* The program's own code also waits when it is merely idle. Bare futexes and spinning are a pool's. */
    if (worker &&
        (!is_general_code(catalog, site) || thread->wait == WAIT_FUTEX || thread->wait == WAIT_SPIN))
        return worker;
    if (!(look->flags & LOOK_SIGNALLED_ABSENT_THREAD))
        return NULL;
    return scene_find_thread(scene, look->other);
}

static void report_hung_child(const struct wait_graph *graph, const struct thread_view *thread,
                              const struct thread_view *worker)
{
    struct catalog *catalog = graph->analysis->catalog;
    const struct fork_scene *scene = graph->process->origin;
    struct finding *finding = begin(graph, thread, FINDING_FORK_DEADLOCK, place_of(graph, thread->stack));
    if (!finding)
        return;
    const struct thread_view *absent = worker ? worker : scene_find_thread(scene, thread->owner);
    finding->message = must_format("a forked child hangs in %s, ", stack_culprit(catalog, thread->stack));
    if (worker) {
        const char *runtime = catalog_module_name(catalog, worker->runtime);
        finding->library = catalog_module_path(catalog, worker->runtime);
        text_append(&finding->message, "waiting for threads of %s that stayed behind in process %u", runtime,
                    scene->parent);
        finding->hint =
            must_format("A child has only the thread that forked. Fork before %s starts its pool, or start "
                        "workers afresh (in Python, the `spawn` or `forkserver` start method).",
                        runtime);
    } else {
        text_append(&finding->message, "on a lock that was held in process %u at the fork", scene->parent);
        finding->hint =
            must_copy("A child gets every lock as it was, without the thread that would release it. Take "
                      "the lock in a pthread_atfork handler, fork before threads start, or exec at once.");
    }
    if (scene->stack)
        finding_set_stack(finding, STACK_MAIN, scene->stack, "Process %u forked", scene->parent);
    else
        finding_set_stack(finding, STACK_MAIN, thread->stack, "The fork was not seen. The child hangs");
    finding_set_moment(finding, STACK_MAIN, scene->stack ? scene->forker : thread->tid, finding->time);
    if (absent) {
        finding_set_stack(finding, STACK_OWNER, absent->stack,
                          scene->stack ? "At the fork, the parent's thread %u was"
                                       : "The parent's thread %u is now",
                          absent->tid);
        finding_set_stack(finding, STACK_SPAWN, absent->spawn_stack, "That thread was started");
    }
    wait_graph_explain(graph, thread, finding);
    if (absent)
        vec_push(&finding->chain,
                 must_format("The fork did not copy thread %u, which %s in %s.", absent->tid,
                             scene->stack ? "was" : "is now", stack_culprit(catalog, absent->stack)));
    finding_publish(graph->analysis, finding);
}

static void check_child(const struct wait_graph *graph, const struct thread_view *thread,
                        const struct event *look)
{
    bool is_frozen = wait_graph_is_frozen(graph);
    if (wait_is_for_lock(thread->wait) && wait_graph_is_stuck(graph, thread)) {
        if (thread->flags & WAIT_OWNER_GONE ||
            (is_frozen && !thread->owner && graph->process->origin->left_behind.count))
            report_hung_child(graph, thread, NULL);
    } else if (is_frozen && !thread->owner) {
        const struct thread_view *worker = find_absent_worker(graph, thread, look);
        if (worker)
            report_hung_child(graph, thread, worker);
    }
}

static void report_deadlock(const struct wait_graph *graph, const struct thread_view *thread, bool is_cycle)
{
    /* A sum, because any thread of the cycle may be the first that we look at. */
    uint64_t identity = is_cycle ? 0 : place_of(graph, thread->stack);
    size_t length = 0;
    vec_each(member, graph->threads) {
        if (is_cycle && wait_graph_leads_to(graph, thread, member)) {
            identity += place_of(graph, member->stack);
            length++;
        }
    }
    struct finding *finding = begin(graph, thread, FINDING_DEADLOCK, identity);
    if (!finding)
        return;
    const char *place = stack_culprit(graph->analysis->catalog, thread->stack);
    if (length == 1)
        finding->message = must_format("a thread waits for itself in %s", place);
    else if (is_cycle)
        finding->message = must_format("%zu threads wait for each other, one of them in %s", length, place);
    else
        finding->message =
            must_format("%s waits for a lock, and no thread is left that could release it", place);
    finding->hint =
        must_copy("Take locks in one order everywhere, and hold none while waiting for a thread or "
                  "running code that may need it. A one-time initializer counts as a lock.");
    finding_set_stack(finding, STACK_MAIN, thread->stack, "Waiting");
    wait_graph_explain(graph, thread, finding);
    finding_publish(graph->analysis, finding);
}

/* With every thread asleep for good, a wait for a lock is a deadlock even where no owner is known.
 * A signal handler may post a semaphore, though. */
static bool is_beyond_help(const struct wait_graph *graph)
{
    vec_each(thread, graph->threads)
        if (!wait_graph_is_stuck(graph, thread) || thread->wait == WAIT_SEMAPHORE ||
            *reported_flag(graph, thread))
            return false;
    return true;
}

static bool involves_fork(const struct wait_graph *graph, const struct thread_view *thread)
{
    vec_each(other, graph->threads)
        if (other->flags & WAIT_IN_FORK && (other == thread || wait_graph_leads_to(graph, thread, other)))
            return true;
    return false;
}

void detect_hang(struct analysis *analysis, struct process *process, const struct event *event)
{
    struct wait_graph graph = wait_graph_of_look(analysis, process, event);
    vec_each(thread, graph.threads)
        if (thread->flags & WAIT_IN_FORK && !*reported_flag(&graph, thread) && is_fork_hung(&graph, thread))
            report_hung_fork(&graph, thread);
    vec_each(thread, graph.threads)
        if (process->origin && !*reported_flag(&graph, thread) && !involves_fork(&graph, thread))
            check_child(&graph, thread, event);
    vec_each(thread, graph.threads)
        if (!*reported_flag(&graph, thread) && wait_graph_leads_to(&graph, thread, thread) &&
            !involves_fork(&graph, thread))
            report_deadlock(&graph, thread, true);
    vec_each(thread, graph.threads)
        if (wait_is_for_lock(thread->wait) && is_beyond_help(&graph) && !involves_fork(&graph, thread))
            report_deadlock(&graph, thread, false);
}
