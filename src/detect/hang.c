/* fork-deadlock, deadlock and possible-hang, from one snapshot at threads that have made no progress. */
#include "base/text.h"
#include "detect/wait_graph.h"

/* A fork handler may be waiting for work that other threads are still doing. */
#define TIMEOUTS_WITH_BUSY_THREADS 3

static bool *reported_flag(const struct wait_graph *graph, const struct thread_view *thread)
{
    return &process_thread(graph->process, thread->tid)->is_hang_reported;
}

static bool mark_one_reported(const struct wait_graph *graph, const struct thread_view *thread)
{
    bool is_new = !*reported_flag(graph, thread);
    *reported_flag(graph, thread) = true;
    return is_new;
}

static void mark_reported(const struct wait_graph *graph, const struct thread_view *start)
{
    thread_list involved = {0};
    for (const struct thread_view *at = start; at && mark_one_reported(graph, at);
         at = wait_graph_is_stuck(graph, at) ? wait_graph_node(graph, at)->owner : NULL)
        vec_push(&involved, at);
    wait_graph_add_waiters(graph, &involved, mark_one_reported);
    vec_free(&involved);
    if (graph->is_frozen)
        vec_each(thread, graph->threads)
            mark_one_reported(graph, thread);
}

/* A warning must not keep a proof that comes later from being told. Returns whether it is the first. */
static bool mark_warned(const struct wait_graph *graph, const struct thread_view *start)
{
    if (process_thread(graph->process, start->tid)->is_possible_hang_reported)
        return false;
    vec_each(thread, graph->threads)
        process_thread(graph->process, thread->tid)->is_possible_hang_reported = true;
    return true;
}

static struct finding *begin(const struct wait_graph *graph, const struct thread_view *thread,
                             enum finding_kind kind, uint64_t identity)
{
    if (kind != FINDING_POSSIBLE_HANG)
        mark_reported(graph, thread);
    else if (!mark_warned(graph, thread))
        return NULL;
    struct finding *finding = finding_begin(graph->analysis, graph->process, kind, identity);
    if (finding)
        finding->tid = thread->tid;
    return finding;
}

static uint64_t place_of(const struct wait_graph *graph, uint32_t stack)
{
    return stack_fingerprint(graph->analysis->catalog, stack, FINGERPRINT_FRAMES);
}

static bool is_busy(const struct wait_graph *graph, const struct thread_view *thread)
{
    return thread->stalled < graph->hang_timeout || thread->wait == WAIT_SLEEP;
}

static bool is_fork_hung(const struct wait_graph *graph, const struct thread_view *forker,
                         size_t busy_threads)
{
    return forker->stalled >= graph->hang_timeout &&
           (busy_threads == is_busy(graph, forker) || wait_graph_node(graph, forker)->is_in_cycle ||
            forker->stalled >= TIMEOUTS_WITH_BUSY_THREADS * graph->hang_timeout);
}

static bool signal_may_end(const struct catalog *catalog, const struct thread_view *thread,
                           const struct event *snapshot)
{
    /* Python's handlers run between its instructions, and may do anything. */
    return snapshot->flags & SNAPSHOT_HAS_SIGNAL_HANDLERS &&
           (wait_traits_of(thread->wait)->may_end_by_handler ||
            (thread->wait == WAIT_CONDITION && stack_find_role(catalog, thread->stack, FRAME_PYTHON)));
}

static void add_caveat(struct finding *finding, const struct thread_view *thread)
{
    if (finding->kind == FINDING_POSSIBLE_HANG)
        text_append(&finding->message, "; this is no proof, because %s",
                    thread->flags & WAIT_OWNER_UNSURE ? "its holder is not certain"
                                                      : "a signal handler could end the wait");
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
static const struct thread_view *find_absent_worker(const struct wait_graph *graph,
                                                    const struct thread_view *thread)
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
    bool is_pools_wait =
        thread->wait == WAIT_SPIN ||
        (thread->wait == WAIT_FUTEX && !(stack_module_flags(catalog, site) & MODULE_INTERPRETER));
    return !is_general_code(catalog, site) || is_pools_wait ? worker : NULL;
}

static bool is_pools_thread(const struct catalog *catalog, const struct thread_view *thread)
{
    return thread->runtime && !(catalog_module(catalog, thread->runtime)->flags & MODULE_INTERPRETER);
}

static char *hint_for_copied_lock(const struct thread_view *thread)
{
    if (thread->wait != WAIT_PYTHON_LOCK && thread->wait != WAIT_IMPORT)
        return must_copy("A child gets every lock as it was, without the thread that would release it. Take "
                         "the lock in a pthread_atfork handler, fork before threads start, or exec at once.");
    return must_copy(
        "A child gets every lock as it was, without the thread that would release it. Use the `spawn` or "
        "`forkserver` start method, or give the child a new lock with os.register_at_fork().");
}

static void add_candidates(const struct wait_graph *graph, const struct thread_view *thread,
                           struct finding *finding)
{
    for (uint32_t i = 0; i < thread->links; i++) {
        const struct event *link = &graph->process->links.items[thread->first_link + i];
        const struct thread_view *absent = link->flags & LINK_OF_PARENT
                                               ? scene_find_thread(graph->process->origin, link->link.to.tid)
                                               : NULL;
        struct origin origin =
            absent ? stack_origin(graph->analysis->catalog, absent->stack) : (struct origin){0};
        if (absent)
            vec_push(&finding->chain,
                     must_format("A candidate, the parent's thread %u, %s at %s.", absent->tid,
                                 graph->process->origin->is_at_fork ? "was" : "was later",
                                 origin_describe(graph->analysis->catalog, &origin)));
    }
}

static void report_hung_child(const struct wait_graph *graph, const struct thread_view *thread,
                              const struct thread_view *worker, bool is_proven)
{
    struct catalog *catalog = graph->analysis->catalog;
    const struct fork_scene *scene = graph->process->origin;
    struct finding *finding = begin(graph, thread, is_proven ? FINDING_FORK_DEADLOCK : FINDING_POSSIBLE_HANG,
                                    place_of(graph, thread->stack));
    if (!finding)
        return;
    const struct thread_view *absent = worker ? worker : scene_find_thread(scene, thread->owner.tid);
    finding->message = must_format("a forked child %s in %s, ", is_proven ? "hangs" : "stands still",
                                   stack_culprit(catalog, thread->stack));
    if (worker && !is_pools_thread(catalog, worker)) {
        text_append(&finding->message, "after it has signalled a thread that stayed behind in process %u",
                    scene->parent);
        finding->hint =
            must_copy("A child has only the thread that forked. Start that thread again in the child, or "
                      "start workers afresh (in Python, the `spawn` or `forkserver` start method).");
    } else if (worker) {
        const char *runtime = catalog_module_name(catalog, worker->runtime);
        finding->library = catalog_module_path(catalog, worker->runtime);
        text_append(&finding->message, "waiting for threads of %s that stayed behind in process %u", runtime,
                    scene->parent);
        finding->hint =
            must_format("A child has only the thread that forked. Fork before %s starts its pool, or start "
                        "workers afresh (in Python, the `spawn` or `forkserver` start method).",
                        runtime);
    } else {
        text_append(&finding->message, "on a lock that %s held in process %u at the fork",
                    absent ? stack_culprit(catalog, stack_own_frame(catalog, absent->stack) ?: absent->stack)
                    : thread->flags & WAIT_OWNER_UNSURE ? "most likely was"
                                                        : "was",
                    scene->parent);
        finding->hint = hint_for_copied_lock(thread);
    }
    add_caveat(finding, thread);
    if (scene->stack)
        finding_set_stack(finding, STACK_MAIN, scene->stack, "Process %u forked", scene->parent);
    else
        finding_set_stack(finding, STACK_MAIN, thread->stack, "The fork was not seen. The child hangs");
    finding_set_moment(finding, STACK_MAIN, scene->stack ? scene->forker : thread->tid, finding->time);
    if (absent) {
        finding_set_stack(finding, STACK_OWNER, absent->stack,
                          scene->is_at_fork ? "At the fork, the parent's thread %u was"
                                            : "After the fork, the parent's thread %u was",
                          absent->tid);
        finding_set_stack(finding, STACK_SPAWN, absent->spawn_stack, "That thread was started");
    }
    wait_graph_explain(graph, thread, finding);
    if (absent)
        vec_push(&finding->chain,
                 must_format("The fork did not copy thread %u, which %s in %s.", absent->tid,
                             scene->is_at_fork ? "was" : "was later", stack_culprit(catalog, absent->stack)));
    add_candidates(graph, thread, finding);
    finding_publish(graph->analysis, finding);
}

/* What one pass over the threads shows. */
struct overview {
    const struct event *snapshot;
    const struct thread_view
        *signalled; /* a thread that the child has woken, though only its parent has it */
    size_t busy_threads;
    bool are_all_stuck;
    bool may_get_help; /* from a signal handler */
};

static void check_child(const struct wait_graph *graph, const struct thread_view *thread,
                        const struct overview *overview)
{
    if (wait_traits_of(thread->wait)->is_for_lock && wait_graph_is_stuck(graph, thread)) {
        bool is_owner_gone = thread->flags & WAIT_OWNER_GONE;
        bool is_unsure = thread->flags & WAIT_OWNER_UNSURE;
        if (is_owner_gone && is_unsure && thread->owner.tid)
            report_hung_child(graph, thread, NULL, false);
        else if (is_owner_gone ||
                 (graph->is_frozen && !thread->owner.tid && graph->process->origin->left_behind.count))
            report_hung_child(graph, thread, NULL, is_owner_gone || (!overview->may_get_help && !is_unsure));
    } else if (graph->is_frozen && !thread->owner.tid) {
        const struct catalog *catalog = graph->analysis->catalog;
        const struct thread_view *worker = find_absent_worker(graph, thread);
        /* A library's own futex, with that library's threads gone, is not one that a handler knows of. */
        bool is_pools_own = worker && thread->wait != WAIT_SEMAPHORE &&
                            !is_general_code(catalog, stack_skip_runtime(catalog, thread->stack));
        if (worker || overview->signalled)
            report_hung_child(graph, thread, worker ? worker : overview->signalled,
                              is_pools_own || !signal_may_end(catalog, thread, overview->snapshot));
    }
}

static void report_deadlock(const struct wait_graph *graph, const struct thread_view *thread, bool is_proven)
{
    /* A sum, because any thread of the cycle may be the first that we look at. */
    bool is_cycle = wait_graph_node(graph, thread)->is_in_cycle;
    uint64_t identity = 0;
    size_t length = 0;
    for (const struct thread_view *member = thread; !length || (is_cycle && member != thread); length++) {
        identity += place_of(graph, member->stack);
        member = wait_graph_node(graph, member)->owner;
    }
    struct finding *finding =
        begin(graph, thread, is_proven ? FINDING_DEADLOCK : FINDING_POSSIBLE_HANG, identity);
    if (!finding)
        return;
    const char *place = stack_culprit(graph->analysis->catalog, thread->stack);
    if (is_cycle && length == 1)
        finding->message = must_format("a thread waits for itself in %s", place);
    else if (is_cycle)
        finding->message = must_format("%zu threads wait for each other, one of them in %s", length, place);
    else
        finding->message =
            must_format("%s waits for a lock, and no thread is left that could release it", place);
    add_caveat(finding, thread);
    finding->hint =
        must_copy("Take locks in one order everywhere, and hold none while waiting for a thread or "
                  "running code that may need it. A one-time initializer counts as a lock.");
    finding_set_stack(finding, STACK_MAIN, thread->stack, "Waiting");
    wait_graph_explain(graph, thread, finding);
    finding_publish(graph->analysis, finding);
}

static struct overview survey(const struct wait_graph *graph, const struct event *snapshot)
{
    struct overview overview = {snapshot, .are_all_stuck = true};
    if (graph->process->origin && snapshot->flags & SNAPSHOT_SIGNALLED_ABSENT_THREAD)
        overview.signalled = scene_find_thread(graph->process->origin, snapshot->snapshot.signalled_thread);
    vec_each(thread, graph->threads) {
        overview.busy_threads += is_busy(graph, thread);
        overview.are_all_stuck &= wait_graph_is_stuck(graph, thread);
        /* Recordings of version 1 do not say whether there are handlers. */
        overview.may_get_help |= thread->wait == WAIT_SEMAPHORE || thread->flags & WAIT_OWNER_UNSURE ||
                                 signal_may_end(graph->analysis->catalog, thread, snapshot);
    }
    return overview;
}

static bool is_unexplained(const struct wait_graph *graph, const struct thread_view *thread)
{
    return !*reported_flag(graph, thread) && !wait_graph_node(graph, thread)->involves_fork;
}

/* With every thread asleep for good, a wait for a lock is a deadlock even where no owner is known. */
static void check_standstill(const struct wait_graph *graph, const struct overview *overview)
{
    const struct thread_view *waiter = NULL;
    vec_each(thread, graph->threads) {
        if (*reported_flag(graph, thread))
            return;
        if (!waiter && wait_traits_of(thread->wait)->is_for_lock && is_unexplained(graph, thread))
            waiter = thread;
    }
    if (waiter && overview->are_all_stuck)
        report_deadlock(graph, waiter, !overview->may_get_help);
}

void detect_hang(struct analysis *analysis, struct process *process, const struct event *event)
{
    struct wait_graph graph = wait_graph_of_snapshot(analysis, process, event);
    struct overview overview = survey(&graph, event);
    vec_each(thread, graph.threads)
        if (thread->flags & WAIT_IN_FORK && !*reported_flag(&graph, thread) &&
            is_fork_hung(&graph, thread, overview.busy_threads))
            report_hung_fork(&graph, thread);
    vec_each(thread, graph.threads)
        if (process->origin && is_unexplained(&graph, thread))
            check_child(&graph, thread, &overview);
    vec_each(thread, graph.threads)
        if (is_unexplained(&graph, thread) && wait_graph_node(&graph, thread)->is_in_cycle)
            report_deadlock(&graph, thread, true);
    /* A Python thread can end with a lock in its hands. */
    vec_each(thread, graph.threads)
        if (!process->origin && thread->wait == WAIT_PYTHON_LOCK && thread->flags & WAIT_OWNER_GONE &&
            wait_graph_is_stuck(&graph, thread) && is_unexplained(&graph, thread))
            report_deadlock(&graph, thread, true);
    check_standstill(&graph, &overview);
    wait_graph_free(&graph);
}
