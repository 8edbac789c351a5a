/* fork-deadlock, deadlock and possible-hang within one process, from one snapshot of its threads.
 * `wait_graph.h` defines *owner*, *stuck* and *frozen*.
 *
 * The checks go from the most specific cause to the least, and a thread that one of them has reported is left
 * alone by the rest, and by later snapshots:
 *
 *   1. a call of fork() that does not return;
 *   2. a forked child that waits for a thread which the fork did not copy;
 *   3. a cycle of stuck threads;
 *   4. a Python lock whose holder has ended;
 *   5. a condition that is being destroyed while threads wait on it;
 *   6. a wait for a lock while every thread is stuck;
 *   7. a thread that keeps the GIL from others during one call.
 *
 * A hang is an error only if it is proven that nothing can end the wait. Otherwise it is a possible-hang. */
#include <assert.h>

#include "detect/common_facts.h"
#include "detect/detector.h"
#include "detect/wait_graph.h"
#include "model/thread_details.h"

/* A fork handler may be waiting for work that other threads are still doing, so it gets this
 * many timeouts. */
#define TIMEOUTS_WITH_BUSY_THREADS 3
/* A thread that sleeps with the GIL may be about to be proved deadlocked, which is the better finding. */
#define TIMEOUTS_ASLEEP_WITH_GIL 2

/* The graph of one snapshot, and what one pass over its threads shows. */
struct hang_check {
    struct wait_graph graph;
    struct catalog *catalog;
    bool has_signal_handlers;
    /* A thread that only the parent has, and that this child has tried to wake. NULL if there is none. */
    const struct thread_view *signalled_thread;
    size_t busy_threads;
    bool are_all_stuck;
    bool has_uncertain_wait; /* some wait may end after all, so that all being stuck proves nothing */
};

/* Which threads have been reported. */

static bool is_reported(const struct wait_graph *graph, const struct thread_view *thread)
{
    return process_thread(graph->process, thread->tid)->is_hang_reported;
}

static bool mark_as_reported(const struct wait_graph *graph, const struct thread_view *thread)
{
    bool is_new = !is_reported(graph, thread);
    process_thread(graph->process, thread->tid)->is_hang_reported = true;
    return is_new;
}

/* Marks every thread that the hang of `start` accounts for: those that it waits for, those that are stuck
 * behind any of them, and in a frozen process all. */
static void mark_hang_as_reported(const struct wait_graph *graph, const struct thread_view *start)
{
    VEC(const struct thread_view *) awaited = {0};
    const struct thread_view *at = start;
    while (at && mark_as_reported(graph, at)) {
        vec_push(&awaited, at);
        at = wait_graph_is_stuck(graph, at) ? wait_graph_node(graph, at)->owner : NULL;
    }
    vec_each(thread, &awaited)
        wait_graph_mark_waiters(graph, *thread, mark_as_reported);
    vec_free(&awaited);
    if (graph->is_frozen)
        vec_each(thread, graph->threads)
            mark_as_reported(graph, thread);
}

/* Warnings have a mark of their own, so that a proof which comes later is still reported. One warning covers
 * all threads of the snapshot. Returns false if `start` was covered by an earlier one. */
static bool mark_as_warned(const struct wait_graph *graph, const struct thread_view *start)
{
    if (process_thread(graph->process, start->tid)->is_possible_hang_reported)
        return false;
    vec_each(thread, graph->threads)
        process_thread(graph->process, thread->tid)->is_possible_hang_reported = true;
    return true;
}

/* Whether no finding accounts for the thread yet. One that waits for a fork is left to the fork's check. */
static bool is_unexplained(const struct wait_graph *graph, const struct thread_view *thread)
{
    return !is_reported(graph, thread) && !wait_graph_node(graph, thread)->involves_fork;
}

/* Begins a finding about `thread`, with the threads that are involved. Returns NULL for a repeat. */
static struct finding *begin_hang(const struct wait_graph *graph, const struct thread_view *thread,
                                  enum finding_kind kind, uint64_t identity)
{
    if (kind != FINDING_POSSIBLE_HANG)
        mark_hang_as_reported(graph, thread);
    else if (!mark_as_warned(graph, thread))
        return NULL;
    struct finding *finding = finding_begin(graph->analysis, graph->process, kind, identity);
    if (!finding)
        return NULL;
    finding->tid = thread->tid;
    wait_graph_list_threads(graph, thread, finding);
    return finding;
}

/* What may still end a wait. */

/* A thread that sleeps or polls may be doing work in between. */
static bool is_busy(const struct wait_graph *graph, const struct thread_view *thread)
{
    return thread->stalled < graph->hang_timeout || thread->wait == WAIT_SLEEP;
}

static bool may_signal_handler_end(const struct hang_check *check, const struct thread_view *thread)
{
    if (!check->has_signal_handlers)
        return false;
    if (wait_traits_of(thread->wait)->may_end_by_handler)
        return true;
    /* Python's handlers run between its instructions, so they may also set an Event or notify a Condition. */
    return thread->wait == WAIT_CONDITION && stack_find_role(check->catalog, thread->stack, FRAME_PYTHON);
}

/* Whether the wait keeps "every thread is stuck" from being a proof. */
static bool is_uncertain_wait(const struct hang_check *check, const struct thread_view *thread)
{
    /* Waiting on a semaphore is the usual way to wait for a signal, so that never counts towards a proof. */
    if (thread->wait == WAIT_SEMAPHORE)
        return true;
    return thread->flags & WAIT_OWNER_UNSURE || may_signal_handler_end(check, thread);
}

/* 1. A fork that does not return. */

static bool is_fork_hung(const struct hang_check *check, const struct thread_view *forker)
{
    const struct wait_graph *graph = &check->graph;
    if (forker->stalled < graph->hang_timeout)
        return false;
    size_t other_busy_threads = check->busy_threads - (is_busy(graph, forker) ? 1 : 0);
    if (!other_busy_threads || wait_graph_node(graph, forker)->is_in_cycle)
        return true;
    return forker->stalled >= TIMEOUTS_WITH_BUSY_THREADS * graph->hang_timeout;
}

/* The initializer inside which a thread has called fork(). Its `stack` is 0 if there is none. The probes know
 * best, and the stack shows a once routine that began before them. */
static struct initializer find_initializer_around(const struct hang_check *check,
                                                  const struct thread_view *forker, uint32_t fork_frame)
{
    struct initializer found = {.kind = INIT_ONCE,
                                .word = forker->running_once,
                                .stack = stack_find_role(check->catalog, fork_frame, FRAME_ONCE_CALL)};
    vec_each(initializer, &check->graph.process->initializers)
        if (initializer->tid == forker->tid)
            found = *initializer;
    return found;
}

static void report_hung_fork(const struct hang_check *check, const struct thread_view *forker)
{
    const struct wait_graph *graph = &check->graph;
    /* The frames inside fork() belong to whichever handler it is running, so the stack is cut there. */
    uint32_t fork_frame = stack_find_role(check->catalog, forker->stack, FRAME_FORK);
    uint32_t fork_stack = fork_frame ? fork_frame : forker->stack;
    struct finding *finding = begin_hang(graph, forker, FINDING_FORK_DEADLOCK,
                                         analysis_identity_of_stack(graph->analysis, fork_stack));
    if (!finding)
        return;
    finding->stacks[STACK_MAIN].stack = fork_stack;

    struct hung_fork_facts *facts = &finding->facts.hung_fork;
    struct initializer around = find_initializer_around(check, forker, fork_frame);
    facts->is_in_signal_handler = stack_find_role(check->catalog, fork_frame, FRAME_SIGNAL) != 0;
    facts->is_in_initializer = around.stack != 0;
    if (facts->is_in_initializer)
        facts->initializer = initializer_facts_of(check->catalog, graph->process, &around);
    finding_publish(graph->analysis, finding, FACTS_HUNG_FORK);
}

static void check_forks(const struct hang_check *check)
{
    vec_each(thread, check->graph.threads)
        if (thread->flags & WAIT_IN_FORK && !is_reported(&check->graph, thread) &&
            is_fork_hung(check, thread))
            report_hung_fork(check, thread);
}

/* 2. A child that waits for a thread of its parent. */

/* The parent's threads that may have held the lock that `waiter` wants. */
static thread_view_vec list_candidate_holders(const struct process *child, const struct thread_view *waiter)
{
    thread_view_vec candidates = {0};
    for (uint32_t i = 0; i < waiter->links; i++) {
        const struct event *link = &child->links.items[waiter->first_link + i];
        if (!(link->flags & LINK_OF_PARENT))
            continue;
        const struct thread_view *candidate = parent_thread(child->birth_fork, link->link.to.tid);
        if (candidate)
            vec_push(&candidates, *candidate);
    }
    return candidates;
}

/* `awaited` is the parent's thread that the child expects work from, or NULL if the child waits for
 * a lock. */
static enum child_wait classify_child_wait(const struct catalog *catalog, const struct thread_view *awaited)
{
    if (!awaited)
        return CHILD_WAITS_FOR_LOCK;
    /* The interpreter starts every Python thread, so those are not a pool of its own. */
    bool is_of_pool =
        awaited->runtime && !(catalog_module(catalog, awaited->runtime)->flags & MODULE_INTERPRETER);
    return is_of_pool ? CHILD_WAITS_FOR_POOL : CHILD_WAITS_FOR_SIGNALLED_THREAD;
}

/* `awaited` is as for classify_child_wait(). */
static void report_hung_child(const struct hang_check *check, const struct thread_view *waiter,
                              const struct thread_view *awaited, bool is_proven)
{
    const struct wait_graph *graph = &check->graph;
    const struct fork_state *fork = graph->process->birth_fork;
    enum finding_kind kind = is_proven ? FINDING_FORK_DEADLOCK : FINDING_POSSIBLE_HANG;
    struct finding *finding =
        begin_hang(graph, waiter, kind, analysis_identity_of_stack(graph->analysis, waiter->stack));
    if (!finding)
        return;

    struct hung_child_facts *facts = &finding->facts.hung_child;
    *facts = (struct hung_child_facts){.wait = classify_child_wait(check->catalog, awaited),
                                       .parent = fork->parent,
                                       .was_fork_seen = fork->stack != 0,
                                       .was_parent_seen_at_fork = fork->is_at_fork,
                                       .candidates = list_candidate_holders(graph->process, waiter)};
    if (awaited && facts->wait == CHILD_WAITS_FOR_POOL)
        finding->library = awaited->runtime;
    if (facts->was_fork_seen)
        finding->stacks[STACK_MAIN] = (struct finding_stack){fork->stack, fork->forker, finding->time};
    else
        finding->stacks[STACK_MAIN] = (struct finding_stack){waiter->stack, waiter->tid, finding->time};

    const struct thread_view *absent = awaited ? awaited : parent_thread(fork, waiter->owner.tid);
    if (absent) {
        facts->absent_tid = absent->tid;
        finding->stacks[STACK_OWNER].stack = absent->stack;
        finding->stacks[STACK_SPAWN].stack = absent->spawn_stack;
    }
    finding_publish(graph->analysis, finding, FACTS_HUNG_CHILD);
}

/* For a child's thread that is stuck on a lock: was that held, at the fork, by a thread that is
 * now absent? */
static void check_inherited_lock(const struct hang_check *check, const struct thread_view *waiter)
{
    const struct wait_graph *graph = &check->graph;
    bool is_owner_unsure = waiter->flags & WAIT_OWNER_UNSURE;
    if (waiter->flags & WAIT_OWNER_GONE) {
        bool is_owner_guessed = is_owner_unsure && waiter->owner.tid;
        report_hung_child(check, waiter, NULL, !is_owner_guessed);
        return;
    }
    /* The lock does not name its holder. If no thread here can release it, it was one of the parent's. */
    bool had_parent_threads = graph->process->birth_fork->left_behind.count > 0;
    if (graph->is_frozen && !waiter->owner.tid && had_parent_threads)
        report_hung_child(check, waiter, NULL, !check->has_uncertain_wait);
}

/* For a thread that spins at `site`. One library's parallel code may spin on a pool that another provides, so
 * the libraries further out in the stack count too. */
static const struct thread_view *find_worker_for_spin(const struct hang_check *check, uint32_t site)
{
    const struct catalog *catalog = check->catalog;
    const struct fork_state *fork = check->graph.process->birth_fork;
    const struct thread_view *worker = parent_worker_of(fork, stack_frame(catalog, site)->module);
    for (uint32_t at = site; at && !worker; at = stack_caller(catalog, at))
        if (!is_general_code(catalog, at))
            worker = parent_worker_of(fork, stack_frame(catalog, at)->module);
    return worker;
}

/* A worker that only the parent has, of the thread pool that `waiter` seems to wait for. NULL if there is
 * none. */
static const struct thread_view *find_absent_worker(const struct hang_check *check,
                                                    const struct thread_view *waiter)
{
    const struct catalog *catalog = check->catalog;
    const struct process *child = check->graph.process;
    uint32_t site = stack_skip_runtime(catalog, waiter->stack);
    if (waiter->wait == WAIT_SPIN)
        return find_worker_for_spin(check, site);

    const struct thread_view *worker =
        parent_worker_of(child->birth_fork, stack_frame(catalog, site)->module);
    if (!worker)
        return NULL;
    /* A worker that the child has started for itself is merely idle. */
    if (waiter->tid != child->pid && waiter->runtime == worker->runtime)
        return NULL;
    /* So may the program's own code be. Only a bare futex there shows a pool that is linked into it. */
    bool is_futex = waiter->wait == WAIT_FUTEX || stack_find_role(catalog, waiter->stack, FRAME_LOCK_LIBRARY);
    bool is_native_futex = is_futex && !(stack_module_flags(catalog, site) & MODULE_INTERPRETER);
    return is_native_futex || !is_general_code(catalog, site) ? worker : NULL;
}

/* For a thread of a frozen child whose wait has no owner: does it expect work from one of the parent's
 * threads? */
static void check_absent_worker(const struct hang_check *check, const struct thread_view *waiter)
{
    const struct thread_view *worker = find_absent_worker(check, waiter);
    const struct thread_view *awaited = worker ? worker : check->signalled_thread;
    if (!awaited)
        return;
    /* No signal handler knows of a futex that is private to a library's pool. */
    bool is_in_library = !is_general_code(check->catalog, stack_skip_runtime(check->catalog, waiter->stack));
    bool is_private_to_pool = worker && is_in_library && waiter->wait != WAIT_SEMAPHORE;
    report_hung_child(check, waiter, awaited, is_private_to_pool || !may_signal_handler_end(check, waiter));
}

static void check_forked_child(const struct hang_check *check)
{
    const struct wait_graph *graph = &check->graph;
    assert(graph->process->birth_fork);
    vec_each(thread, graph->threads) {
        if (!is_unexplained(graph, thread))
            continue;
        if (wait_traits_of(thread->wait)->is_for_lock && wait_graph_is_stuck(graph, thread))
            check_inherited_lock(check, thread);
        else if (graph->is_frozen && !thread->owner.tid)
            check_absent_worker(check, thread);
    }
}

/* 3 to 6. Deadlocks that no fork explains. */

static void report_deadlock(const struct wait_graph *graph, const struct thread_view *waiter, bool is_proven)
{
    uint64_t identity = analysis_identity_of_stack(graph->analysis, waiter->stack);
    size_t cycle_length = 0;
    if (wait_graph_node(graph, waiter)->is_in_cycle) {
        /* The identity is a sum, because any thread of the cycle may be the first that we look at. */
        cycle_length = 1;
        for (const struct thread_view *member = wait_graph_node(graph, waiter)->owner; member != waiter;
             member = wait_graph_node(graph, member)->owner) {
            identity += analysis_identity_of_stack(graph->analysis, member->stack);
            cycle_length++;
        }
    }
    enum finding_kind kind = is_proven ? FINDING_DEADLOCK : FINDING_POSSIBLE_HANG;
    struct finding *finding = begin_hang(graph, waiter, kind, identity);
    if (!finding)
        return;
    finding->stacks[STACK_MAIN].stack = waiter->stack;
    finding->facts.thread_deadlock.cycle_length = cycle_length;
    finding_publish(graph->analysis, finding, FACTS_THREAD_DEADLOCK);
}

static void check_cycles(const struct wait_graph *graph)
{
    vec_each(thread, graph->threads)
        if (is_unexplained(graph, thread) && wait_graph_node(graph, thread)->is_in_cycle)
            report_deadlock(graph, thread, /*is_proven=*/true);
}

/* A Python thread can end while it holds a lock. */
static void check_ended_holders(const struct wait_graph *graph)
{
    vec_each(thread, graph->threads) {
        bool has_holder_ended = thread->wait == WAIT_PYTHON_LOCK && thread->flags & WAIT_OWNER_GONE;
        if (has_holder_ended && wait_graph_is_stuck(graph, thread) && is_unexplained(graph, thread))
            report_deadlock(graph, thread, /*is_proven=*/true);
    }
}

/* To destroy a condition that has waiters is an error by itself, so it does not matter who else still runs.
 */
static void check_destroyed_conditions(const struct wait_graph *graph)
{
    vec_each(thread, graph->threads) {
        const struct thread_view *waiter = wait_graph_node(graph, thread)->owner;
        if (thread->wait != WAIT_CONDITION_DESTROY || !waiter || !is_unexplained(graph, thread))
            continue;
        if (!wait_graph_is_stuck(graph, thread) || !wait_graph_is_stuck(graph, waiter))
            continue;
        struct finding *finding = begin_hang(graph, thread, FINDING_DEADLOCK,
                                             analysis_identity_of_stack(graph->analysis, thread->stack));
        if (!finding)
            continue;
        finding->stacks[STACK_MAIN].stack = thread->stack;
        finding_publish(graph->analysis, finding, FACTS_DESTROYED_CONDITION);
    }
}

/* Returns a thread whose bare futex may well be a lock, or NULL. That shows in its value, or in that several
 * threads wait there and all others only join them. */
static const struct thread_view *find_wait_like_lock(const struct wait_graph *graph)
{
    const struct thread_view *first = NULL;
    size_t on_same_futex = 0, elsewhere = 0;
    vec_each(thread, graph->threads) {
        if (thread->flags & WAIT_LIKE_LOCK)
            return thread;
        if (!first && thread->wait == WAIT_FUTEX)
            first = thread;
        if (first && thread->wait == WAIT_FUTEX && thread->address == first->address)
            on_same_futex++;
        else if (thread->wait != WAIT_JOIN)
            elsewhere++;
    }
    return on_same_futex > 1 && !elsewhere ? first : NULL;
}

/* If every thread is stuck, a wait for a lock is a deadlock even where no owner is known. */
static void check_all_stuck(const struct hang_check *check)
{
    const struct wait_graph *graph = &check->graph;
    if (!check->are_all_stuck)
        return;
    vec_each(thread, graph->threads)
        if (is_reported(graph, thread))
            return;
    vec_each(thread, graph->threads) {
        if (wait_traits_of(thread->wait)->is_for_lock && is_unexplained(graph, thread)) {
            report_deadlock(graph, thread, !check->has_uncertain_wait);
            return;
        }
    }
    const struct thread_view *waiter = find_wait_like_lock(graph);
    if (waiter && is_unexplained(graph, waiter))
        report_deadlock(graph, waiter, /*is_proven=*/false);
}

/* 7. A call that starves other threads of the GIL. */

static bool has_gil_waiter(const struct wait_graph *graph, const struct thread_view *holder)
{
    for (const struct thread_view *waiter = wait_graph_node(graph, holder)->first_waiter; waiter;
         waiter = wait_graph_node(graph, waiter)->next_waiter)
        if (waiter->wait == WAIT_GIL)
            return true;
    return false;
}

static bool has_kept_gil_too_long(const struct hang_check *check, const struct thread_view *thread)
{
    const struct wait_graph *graph = &check->graph;
    const struct event *held = thread_detail(thread, &graph->process->links, DETAIL_GIL_HELD);
    /* Python keeps the GIL while it loads an extension, which takes long on a slow disk. */
    if (!held || stack_find_role(check->catalog, thread->stack, FRAME_DLOPEN))
        return false;
    bool waits_for_thread = wait_traits_of(thread->wait)->needs_waking && !(thread->flags & WAIT_TIMED);
    return held->detail.number >= (waits_for_thread ? TIMEOUTS_ASLEEP_WITH_GIL : 1) * graph->hang_timeout;
}

/* The inner frames of a thread that runs differ from one look to the next, so only Python's identify it. */
static void check_gil(const struct hang_check *check)
{
    const struct wait_graph *graph = &check->graph;
    vec_each(thread, graph->threads) {
        if (!has_kept_gil_too_long(check, thread) || !has_gil_waiter(graph, thread) ||
            !is_unexplained(graph, thread))
            continue;
        uint32_t call = stack_find_role(check->catalog, thread->stack, FRAME_PYTHON);
        struct finding *finding =
            begin_hang(graph, thread, FINDING_POSSIBLE_HANG,
                       analysis_identity_of_stack(graph->analysis, call ? call : thread->stack));
        if (!finding)
            continue;
        finding->stacks[STACK_MAIN].stack = thread->stack;
        finding_publish(graph->analysis, finding, FACTS_GIL_STARVATION);
    }
}

static struct hang_check begin_check(struct analysis *analysis, struct process *process,
                                     const struct event *snapshot)
{
    struct hang_check check = {.graph = wait_graph_of_snapshot(analysis, process, snapshot),
                               .catalog = analysis->catalog,
                               .has_signal_handlers = snapshot->flags & SNAPSHOT_HAS_SIGNAL_HANDLERS,
                               .are_all_stuck = true};
    if (process->birth_fork && snapshot->flags & SNAPSHOT_SIGNALLED_ABSENT_THREAD)
        check.signalled_thread = parent_thread(process->birth_fork, snapshot->snapshot.signalled_thread);
    vec_each(thread, check.graph.threads) {
        if (is_busy(&check.graph, thread))
            check.busy_threads++;
        if (!wait_graph_is_stuck(&check.graph, thread))
            check.are_all_stuck = false;
        if (is_uncertain_wait(&check, thread))
            check.has_uncertain_wait = true;
    }
    return check;
}

void detect_hang(struct analysis *analysis, struct process *process, const struct event *snapshot)
{
    struct hang_check check = begin_check(analysis, process, snapshot);
    bool is_forked_child = process->birth_fork != NULL;
    check_forks(&check);
    if (is_forked_child)
        check_forked_child(&check);
    check_cycles(&check.graph);
    /* In a child, an absent holder has been put down to the fork above. */
    if (!is_forked_child)
        check_ended_holders(&check.graph);
    check_destroyed_conditions(&check.graph);
    check_all_stuck(&check);
    check_gil(&check);
    wait_graph_free(&check.graph);
}
