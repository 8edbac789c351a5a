/* deadlock, fork-deadlock and possible-hang among the processes of a family. `family_graph.h` defines the
 * terms.
 *
 * There are three checks: for a cycle among the threads that cannot go on, for a shared lock whose holder has
 * died, and for a parent that waits for a worker which has died. */
#include <assert.h>

#include "detect/common_facts.h"
#include "detect/detector.h"
#include "detect/family_graph.h"
#include "model/origin.h"

#define PYTHON_POOL_FILE "/multiprocessing/pool.py"
#define PYTHON_QUEUE_FILE "/multiprocessing/queues.py"

struct family_check {
    struct analysis *analysis;
    struct family_graph graph;
    uint64_t least_stall; /* how long a thread must have waited to count */
    bool is_dry_run;      /* it reports nothing, and only sets the analysis's `has_family_suspects` */
};

static struct thread *thread_of(const struct family_node *node)
{
    return process_thread(node->process, node->thread->tid);
}

/* A warning does not keep a proof that comes later from being reported, but a proof ends all warnings. */
static bool is_reported(const struct family_node *node, enum finding_kind kind)
{
    const struct thread *thread = thread_of(node);
    return thread->is_hang_reported || (kind == FINDING_POSSIBLE_HANG && thread->is_possible_hang_reported);
}

static void mark_as_reported(const struct family_node *node, enum finding_kind kind)
{
    if (kind == FINDING_POSSIBLE_HANG)
        thread_of(node)->is_possible_hang_reported = true;
    else
        thread_of(node)->is_hang_reported = true;
}

/* Begins a finding about the node's thread. Returns NULL for a repeat, and in a dry run. */
static struct finding *begin_hang(const struct family_check *check, const struct family_node *node,
                                  enum finding_kind kind, uint64_t identity)
{
    if (is_reported(node, kind))
        return NULL;
    check->analysis->has_family_suspects = check->is_dry_run;
    if (check->is_dry_run)
        return NULL;
    mark_as_reported(node, kind);
    struct finding *finding = finding_begin(check->analysis, node->process, kind, identity);
    if (finding) {
        finding->tid = node->thread->tid;
        finding->stacks[STACK_MAIN].stack = node->thread->stack;
    }
    return finding;
}

static uint64_t identity_of(const struct family_check *check, const struct family_node *node)
{
    return analysis_identity_of_stack(check->analysis, node->thread->stack);
}

static void add_blocked(const struct family_check *check, struct finding *finding,
                        const struct family_node *node)
{
    finding_add_waiter(check->analysis, finding, node->process, node->thread,
                       &node->process->family_snapshot.links);
}

/* Cycles. */

/* What one round of a cycle shows. */
struct cycle {
    uint64_t identity; /* a sum, because any of its threads may be the first that we look at */
    size_t length;
    bool has_link;       /* without one it lies inside one process, and is for hang.c to report */
    bool awaits_signals; /* one of its processes may be woken by a signal */
    bool may_have_hidden_waker;
    bool is_reported;
    bool has_full_pipe;
    bool has_only_main_threads;
    /* The first thread that waits only for descriptors which a fork handed on by accident, or NULL. */
    const struct family_node *blocked_by_fork;
    const struct process *inheritor; /* the process that got such a descriptor */
};

static bool are_all_links_inherited(const struct family_node *node)
{
    for (uint32_t i = 0; i < node->thread->links; i++)
        if (!(family_node_link(node, i)->flags & LINK_INHERITED))
            return false;
    return true;
}

static void add_to_cycle(const struct family_check *check, struct cycle *cycle,
                         const struct family_node *node, struct family_edge edge)
{
    const struct thread_view *thread = node->thread;
    cycle->length++;
    cycle->identity += identity_of(check, node);
    if (thread_of(node)->is_hang_reported)
        cycle->is_reported = true;
    if (node->may_have_hidden_waker)
        cycle->may_have_hidden_waker = true;
    if (thread->tid != thread->pid)
        cycle->has_only_main_threads = false;
    if (thread->flags & WAIT_TO_WRITE)
        cycle->has_full_pipe = true;
    if (!edge.link)
        return;

    cycle->has_link = true;
    /* A signal handler can act for its process as a whole, but cannot release one thread's lock. */
    bool waits_for_whole_process = !edge.link->link.to.tid;
    if (waits_for_whole_process && edge.awaited->process->family_snapshot.flags & SNAPSHOT_AWAITS_SIGNALS)
        cycle->awaits_signals = true;
    if (!cycle->blocked_by_fork && are_all_links_inherited(node)) {
        cycle->blocked_by_fork = node;
        cycle->inheritor = edge.awaited->process;
    }
}

/* `start` must be on a cycle. */
static struct cycle measure_cycle(const struct family_check *check, const struct family_node *start)
{
    struct cycle cycle = {.has_only_main_threads = true};
    const struct family_node *at = start;
    do {
        struct family_edge edge = family_graph_follow(&check->graph, at);
        assert(edge.awaited && cycle.length < check->graph.nodes.count);
        add_to_cycle(check, &cycle, at, edge);
        at = edge.awaited;
    } while (at != start);
    return cycle;
}

static enum finding_kind kind_of_cycle(const struct cycle *cycle)
{
    if (cycle->awaits_signals || cycle->may_have_hidden_waker)
        return FINDING_POSSIBLE_HANG;
    return cycle->blocked_by_fork ? FINDING_FORK_DEADLOCK : FINDING_DEADLOCK;
}

static void report_cycle(const struct family_check *check, const struct family_node *start)
{
    struct cycle cycle = measure_cycle(check, start);
    if (!cycle.has_link || cycle.is_reported)
        return;
    const struct family_node *first = cycle.blocked_by_fork ? cycle.blocked_by_fork : start;
    enum finding_kind kind = kind_of_cycle(&cycle);
    struct finding *finding = begin_hang(check, first, kind, cycle.identity);
    if (!finding)
        return;

    struct process_cycle_facts *facts = &finding->facts.process_cycle;
    facts->may_have_hidden_waker = cycle.may_have_hidden_waker;
    facts->has_full_pipe = cycle.has_full_pipe;
    facts->has_only_main_threads = cycle.has_only_main_threads;
    if (cycle.inheritor) {
        facts->inheriting_pid = cycle.inheritor->pid;
        finding->stacks[STACK_FORK].stack = cycle.inheritor->fork_stack;
        /* The fork is the cause, so it is the main stack if it was seen. */
        if (cycle.inheritor->fork_stack)
            finding->stacks[STACK_MAIN].stack = cycle.inheritor->fork_stack;
    }
    const struct family_node *member = first;
    for (size_t i = 0; i < cycle.length; i++) {
        mark_as_reported(member, kind);
        add_blocked(check, finding, member);
        member = family_graph_follow(&check->graph, member).awaited;
    }
    finding_publish(check->analysis, finding, FACTS_PROCESS_CYCLE);
}

/* The member of a cycle that its finding starts with. A parent is in the user's code, and its workers often
 * are not. */
static const struct family_node *find_highest_member(const struct family_graph *graph,
                                                     const struct family_node *start)
{
    const struct family_node *highest = start;
    const struct family_node *at = family_graph_follow(graph, start).awaited;
    for (; at != start; at = family_graph_follow(graph, at).awaited)
        if (family_count_ancestors(graph, at->process->pid) <
            family_count_ancestors(graph, highest->process->pid))
            highest = at;
    return highest;
}

/* Walks from each thread that cannot go on, and numbers the walks. A walk that comes to a thread with its own
 * number has found a cycle. One that comes to an earlier walk's thread can find nothing new. */
static void check_cycles(const struct family_check *check)
{
    const struct family_node *nodes = check->graph.nodes.items;
    size_t count = check->graph.nodes.count;
    size_t *walk_of = must_alloc((count + 1) * sizeof(*walk_of)); /* for each node; 0 until one reaches it */
    for (size_t walk = 1; walk <= count; walk++) {
        const struct family_node *at = &nodes[walk - 1];
        while (at && !at->may_go_on && !walk_of[at - nodes]) {
            walk_of[at - nodes] = walk;
            at = family_graph_follow(&check->graph, at).awaited;
        }
        if (at && walk_of[at - nodes] == walk)
            report_cycle(check, find_highest_member(&check->graph, at));
    }
    free(walk_of);
}

/* A shared lock whose holder has died. */

static void check_dead_owner(const struct family_check *check, const struct family_node *node)
{
    const struct thread_view *thread = node->thread;
    if (!(thread->flags & WAIT_OWNER_DEAD) || !thread_waits_for_family(thread, check->least_stall))
        return;
    enum finding_kind kind = thread->flags & WAIT_OWNER_UNSURE ? FINDING_POSSIBLE_HANG : FINDING_DEADLOCK;
    struct finding *finding = begin_hang(check, node, kind, identity_of(check, node));
    if (!finding)
        return;
    add_blocked(check, finding, node);
    finding_publish(check->analysis, finding, FACTS_DEAD_OWNER);
}

/* A worker that has died. */

/* Why a process's main thread may be waiting for a dead worker. */
enum worker_loss {
    WORKER_LOSS_NONE,
    WORKER_LOSS_SEEN,    /* a child was killed, and the thread has waited at least since about then */
    WORKER_LOSS_IN_POOL, /* it waits for a result of Python's multiprocessing.Pool, which hides such deaths */
};

static bool is_main_thread(const struct process *process, const struct thread_view *thread)
{
    return thread == process->family_snapshot.threads.items;
}

static enum worker_loss suspect_worker_loss(const struct model *model, const struct process *process,
                                            uint64_t hang_timeout)
{
    assert(process->family_snapshot.threads.count);
    const struct thread_view *main_thread = &process->family_snapshot.threads.items[0];
    const struct lost_child *child = &process->lost_child;
    uint64_t waiting_since = model->time - MIN(main_thread->stalled, model->time);
    if (child->pid && waiting_since <= child->time + hang_timeout)
        return WORKER_LOSS_SEEN;
    if (main_thread->wait == WAIT_CONDITION &&
        stack_has_python_file(model->catalog, main_thread->stack, PYTHON_POOL_FILE))
        return WORKER_LOSS_IN_POOL;
    return WORKER_LOSS_NONE;
}

/* A process counts as its own descendant. The steps are bounded, because reused pids can make a loop. */
static bool is_descendant(const struct model *model, const struct process *process, uint32_t ancestor)
{
    for (size_t steps = 0; process && steps <= model->processes.count; steps++) {
        if (process->pid == ancestor)
            return true;
        process = model_find_process(model, process->parent);
    }
    return false;
}

/* Whether it is a further thread that wakes up by a timer. */
static bool is_periodic(const struct process *process, const struct thread_view *thread)
{
    return !is_main_thread(process, thread) && (thread->flags & WAIT_TIMED || thread->wait == WAIT_SLEEP);
}

/* Whether the thread waits for a child that is not blocked. That child may be one that the tracer has paused,
 * and whose fork the model has yet to hear of. */
static bool waits_for_working_child(const struct family_check *check, const struct thread_view *thread)
{
    const struct family_node *node = map_get_pointer(&check->graph.by_tid, thread->tid);
    return thread->wait == WAIT_CHILD && node && family_has_link_outside(&check->graph, node);
}

/* Whether no thread of the process makes progress. A library's periodic thread does not count as progress. */
static bool is_process_waiting(const struct family_check *check, const struct process *process)
{
    if (!process->family_snapshot.threads.count)
        return false;
    vec_each(thread, &process->family_snapshot.threads) {
        if (waits_for_working_child(check, thread))
            return false;
        if (thread_waits_for_family(thread, check->least_stall))
            continue;
        if (!is_periodic(process, thread) || stack_from_own_code(check->analysis->catalog, thread->stack))
            return false;
    }
    return true;
}

/* Whether it is a worker of a multiprocessing.Pool that has a task, as opposed to one that waits for the
 * next. */
static bool is_pool_worker_with_task(const struct catalog *catalog, const struct process *process)
{
    uint32_t stack = process->family_snapshot.threads.items[0].stack;
    return stack_has_python_file(catalog, stack, PYTHON_POOL_FILE) &&
           !stack_has_python_file(catalog, stack, PYTHON_QUEUE_FILE);
}

/* Whether neither `root` nor any descendant is doing work that could end the wait. */
static bool is_tree_idle(const struct family_check *check, const struct process *root, enum worker_loss loss)
{
    const struct model *model = check->analysis->model;
    map_each(entry, &model->processes) {
        const struct process *process = entry->pointer;
        if (!is_descendant(model, process, root->pid))
            continue;
        if (!is_process_waiting(check, process))
            return false;
        if (loss == WORKER_LOSS_IN_POOL && process != root &&
            is_pool_worker_with_task(model->catalog, process))
            return false;
    }
    return true;
}

static bool has_proven_hang_in_tree(const struct family_check *check, const struct process *root)
{
    vec_each(node, &check->graph.nodes)
        if (thread_of(node)->is_hang_reported &&
            is_descendant(check->analysis->model, node->process, root->pid))
            return true;
    return false;
}

/* `node` is a process's main thread. */
static void check_lost_worker(const struct family_check *check, const struct family_node *node)
{
    struct analysis *analysis = check->analysis;
    const struct process *parent = node->process;
    /* A shell that reads the output of a command waits for a child too. */
    if (node->thread->flags & WAIT_LINKS_COMPLETE && family_has_link_outside(&check->graph, node))
        return;
    enum worker_loss loss =
        suspect_worker_loss(analysis->model, parent, analysis->event->snapshot.hang_timeout);
    if (loss == WORKER_LOSS_NONE || !is_tree_idle(check, parent, loss) ||
        has_proven_hang_in_tree(check, parent))
        return;
    struct finding *finding = begin_hang(check, node, FINDING_POSSIBLE_HANG, identity_of(check, node));
    if (!finding)
        return;
    if (loss == WORKER_LOSS_SEEN) {
        finding->signal = parent->lost_child.signal;
        finding->facts.lost_worker =
            (struct lost_worker_facts){parent->lost_child.pid, parent->lost_child.name};
    }
    add_blocked(check, finding, node);
    finding_publish(analysis, finding, FACTS_LOST_WORKER);
}

static bool may_any_worker_be_lost(const struct model *model, uint64_t hang_timeout)
{
    map_each(entry, &model->processes) {
        const struct process *process = entry->pointer;
        if (process->family_snapshot.threads.count &&
            suspect_worker_loss(model, process, hang_timeout) != WORKER_LOSS_NONE)
            return true;
    }
    return false;
}

u32_vec family_hang_stacks_to_classify(const struct analysis *analysis, const struct event *family)
{
    u32_vec stacks = {0};
    if (!may_any_worker_be_lost(analysis->model, family->snapshot.hang_timeout))
        return stacks;
    map_each(entry, &analysis->model->processes) {
        const struct process *process = entry->pointer;
        vec_each(thread, &process->family_snapshot.threads)
            if (is_periodic(process, thread))
                vec_push(&stacks, thread->stack);
    }
    return stacks;
}

static void check_family(struct analysis *analysis, uint64_t least_stall, bool is_dry_run)
{
    struct family_check check = {.analysis = analysis,
                                 .graph = family_graph_build(analysis->model, least_stall),
                                 .least_stall = least_stall,
                                 .is_dry_run = is_dry_run};
    check_cycles(&check);
    vec_each(node, &check.graph.nodes)
        check_dead_owner(&check, node);
    vec_each(node, &check.graph.nodes)
        if (is_main_thread(node->process, node->thread))
            check_lost_worker(&check, node);
    family_graph_free(&check.graph);
}

void detect_family_hang(struct analysis *analysis, const struct event *family)
{
    /* Even with no timeout, a thread must have been seen to wait for some time. */
    check_family(analysis, MAX(family->snapshot.hang_timeout, 1), /*is_dry_run=*/false);
    /* `inspect` wants to know whether it is worth waiting for the timeout to pass. */
    if (family->flags & FAMILY_TO_SHOW)
        check_family(analysis, 0, /*is_dry_run=*/true);
}
