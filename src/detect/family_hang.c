/* deadlock, fork-deadlock and possible-hang among processes. */
#include "base/text.h"
#include "detect/family_graph.h"
#include "detect/wait_words.h"

struct family_check {
    struct analysis *analysis;
    struct family_graph graph;
    uint64_t least_stall;
    bool is_trial; /* it only finds out whether there would be a finding */
};

static bool *reported_flag(const struct family_node *node, bool is_proven)
{
    struct thread *thread = process_thread(node->process, node->thread->tid);
    return is_proven ? &thread->is_hang_reported : &thread->is_possible_hang_reported;
}

static struct finding *begin(struct family_check *check, const struct family_node *node,
                             enum finding_kind kind, uint64_t identity)
{
    if (*reported_flag(node, true) || *reported_flag(node, kind != FINDING_POSSIBLE_HANG))
        return NULL;
    check->analysis->has_family_suspects = check->is_trial;
    if (check->is_trial)
        return NULL;
    *reported_flag(node, kind != FINDING_POSSIBLE_HANG) = true;
    struct finding *finding = finding_begin(check->analysis, node->process, kind, identity);
    if (finding) {
        finding->tid = node->thread->tid;
        finding_set_stack(finding, STACK_MAIN, node->thread->stack, "Waiting");
    }
    return finding;
}

static uint64_t place_of(const struct family_check *check, const struct family_node *node)
{
    return stack_fingerprint(check->analysis->catalog, node->thread->stack, FINGERPRINT_FRAMES);
}

static void add_blocked(const struct family_check *check, struct finding *finding,
                        const struct family_node *node)
{
    const struct thread_view *thread = node->thread;
    char *sentence = thread->tid == thread->pid
                         ? must_format("Process %u", thread->pid)
                         : must_format("Thread %u of process %u", thread->tid, thread->pid);
    text_append(&sentence, ", in %s,", stack_culprit(check->analysis->catalog, thread->stack));
    wait_append_words(check->analysis, node->process, thread, &node->process->standing.links, &sentence);
    text_append(&sentence, ".");
    vec_push(&finding->chain, sentence);
    vec_push(&finding->blocked, *thread);
}

/* What one round of a cycle shows. */
struct cycle {
    uint64_t identity;
    size_t length;
    bool crosses, awaits_signals, is_reported, has_full_pipe, has_other_threads;
    const struct family_node *victim; /* of a fork: every other end of what it waits on was inherited */
    const struct process *heir;
};

static bool are_all_inherited(const struct family_node *node)
{
    const struct thread_view *thread = node->thread;
    for (uint32_t i = 0; i < thread->links; i++)
        if (!(node->process->standing.links.items[thread->first_link + i].flags & LINK_INHERITED))
            return false;
    return true;
}

static struct cycle measure_cycle(const struct family_check *check, const struct family_node *start)
{
    struct cycle cycle = {0};
    const struct event *link;
    for (const struct family_node *at = start, *next; !cycle.length || at != start;
         at = next, cycle.length++) {
        next = family_graph_next(&check->graph, at, &link);
        cycle.identity += place_of(check, at);
        cycle.crosses |= link != NULL;
        cycle.awaits_signals |=
            link && !link->link.to.tid && next->process->standing.flags & SNAPSHOT_AWAITS_SIGNALS;
        cycle.is_reported |= *reported_flag(at, true);
        cycle.has_other_threads |= at->thread->tid != at->thread->pid;
        cycle.has_full_pipe |= at->thread->flags & WAIT_TO_WRITE;
        if (link && !cycle.victim && are_all_inherited(at)) {
            cycle.victim = at;
            cycle.heir = next->process;
        }
    }
    return cycle;
}

static void describe_cycle(const struct family_check *check, const struct cycle *cycle,
                           const struct family_node *first, struct finding *finding)
{
    const char *place = stack_culprit(check->analysis->catalog, first->thread->stack);
    if (cycle->victim) {
        const char *thing = first->thread->wait == WAIT_FILE_LOCK ? "the lock" : "the other end";
        finding->message =
            must_format("%s waits for good, because a fork gave %s to process %u, which cannot go on either",
                        place, thing, cycle->heir->pid);
        finding->hint = must_copy(
            "A child gets every descriptor that its parent has. Close those that it does not need right "
            "after the fork, or start it with exec and O_CLOEXEC (in Python: subprocess, or `spawn`).");
        finding_set_stack(finding, STACK_MAIN, cycle->heir->fork_stack, "Process %u got it from the fork",
                          cycle->heir->pid);
        finding_set_stack(finding, STACK_FORK, cycle->heir->fork_stack, "Forked");
    } else if (cycle->length == 1) {
        finding->message = must_format(
            "%s waits for something that only its own process has, and no other thread can go on", place);
        finding->hint = must_copy("Close your own copy of a pipe's other end before you read to the end, and "
                                  "open a locked file only once.");
    } else {
        finding->message =
            must_format("%zu %s wait for each other, one of them in %s", cycle->length,
                        cycle->has_other_threads ? "threads of several processes" : "processes", place);
        finding->hint = must_copy(cycle->has_full_pipe
                                      ? "Read a child's output, or empty its queue, before waiting for it to "
                                        "end (in Python: communicate(), or get() before join())."
                                      : "One of them must speak, or let go, before it waits for the other.");
    }
    if (finding->kind == FINDING_POSSIBLE_HANG)
        text_append(&finding->message,
                    "; this is no proof, because a signal handler or an alarm could end the wait");
}

static void report_cycle(struct family_check *check, const struct family_node *start)
{
    struct cycle cycle = measure_cycle(check, start);
    const struct family_node *first = cycle.victim ? cycle.victim : start, *at = first;
    enum finding_kind kind = cycle.awaits_signals ? FINDING_POSSIBLE_HANG
                             : cycle.victim       ? FINDING_FORK_DEADLOCK
                                                  : FINDING_DEADLOCK;
    struct finding *finding =
        cycle.crosses && !cycle.is_reported ? begin(check, first, kind, cycle.identity) : NULL;
    if (!finding)
        return;
    describe_cycle(check, &cycle, first, finding);
    const struct event *link;
    for (size_t i = 0; i < cycle.length; i++, at = family_graph_next(&check->graph, at, &link)) {
        *reported_flag(at, kind != FINDING_POSSIBLE_HANG) = true;
        add_blocked(check, finding, at);
    }
    finding_publish(check->analysis, finding);
}

static void check_cycles(struct family_check *check)
{
    const struct event *link;
    for (size_t visit = 1; visit <= check->graph.nodes.count; visit++) {
        struct family_node *at = &check->graph.nodes.items[visit - 1];
        for (; at && !at->may_go_on && !at->visit; at = family_graph_next(&check->graph, at, &link))
            at->visit = visit;
        if (at && at->visit == visit)
            report_cycle(check, at);
    }
}

static bool is_still(const struct family_check *check, const struct thread_view *thread)
{
    return thread->stalled >= check->least_stall && thread_waits_for_family(thread);
}

static void check_dead_owner(struct family_check *check, const struct family_node *node)
{
    bool is_proven = !(node->thread->flags & WAIT_OWNER_UNSURE);
    struct finding *finding =
        node->thread->flags & WAIT_OWNER_DEAD && is_still(check, node->thread)
            ? begin(check, node, is_proven ? FINDING_DEADLOCK : FINDING_POSSIBLE_HANG, place_of(check, node))
            : NULL;
    if (!finding)
        return;
    finding->message =
        must_format("%s waits for a lock that processes share, and its holder, %u, has ended%s",
                    stack_culprit(check->analysis->catalog, node->thread->stack), node->thread->owner.tid,
                    is_proven ? "" : "; this is no proof, because that id may be one of another container");
    finding->hint = must_copy("Make a shared mutex robust with pthread_mutexattr_setrobust(), so that the "
                              "next taker hears of its holder's death.");
    add_blocked(check, finding, node);
    finding_publish(check->analysis, finding);
}

static bool is_below(const struct model *model, const struct process *process, uint32_t ancestor)
{
    for (size_t steps = 0; process && process->pid != ancestor && steps < model->processes.count; steps++)
        process = model_find_process(model, process->parent);
    return process && process->pid == ancestor;
}

/* A library's helper thread may tick on. With `idle_place`, each of a pool's workers must stand there. */
static bool is_tree_still(const struct family_check *check, const struct process *root,
                          const char *idle_place)
{
    struct catalog *catalog = check->analysis->catalog;
    map_each(entry, &check->analysis->model->processes) {
        const struct process *process = entry->pointer;
        if (!is_below(check->analysis->model, process, root->pid))
            continue;
        if (!process->standing.threads.count)
            return false;
        vec_each(thread, &process->standing.threads) {
            bool is_first = thread == process->standing.threads.items;
            bool is_ticking = !is_first && (thread->flags & WAIT_TIMED || thread->wait == WAIT_SLEEP) &&
                              !stack_own_frame(catalog, thread->stack);
            if ((!is_still(check, thread) && !is_ticking) ||
                (idle_place && is_first && process != root &&
                 !stack_matches(catalog, thread->stack, idle_place) &&
                 stack_matches(catalog, thread->stack, "/multiprocessing/pool.py$")))
                return false;
        }
    }
    return true;
}

static bool has_reported_below(const struct family_check *check, const struct process *root)
{
    vec_each(node, &check->graph.nodes)
        if (*reported_flag(node, true) && is_below(check->analysis->model, node->process, root->pid))
            return true;
    return false;
}

/* For a process's first thread. */
static void check_lost_worker(struct family_check *check, const struct family_node *node)
{
    struct catalog *catalog = check->analysis->catalog;
    const struct lost_child *child = &node->process->lost_child;
    uint64_t waiting_since =
        check->analysis->model->time - MIN(node->thread->stalled, check->analysis->model->time);
    bool follows_death =
        child->pid && waiting_since <= child->time + check->analysis->event->snapshot.hang_timeout;
    bool awaits_pool = !follows_death && node->thread->wait == WAIT_CONDITION &&
                       stack_matches(catalog, node->thread->stack, "/multiprocessing/pool.py$");
    if ((!follows_death && !awaits_pool) ||
        !is_tree_still(check, node->process, awaits_pool ? "/multiprocessing/queues.py$" : NULL) ||
        has_reported_below(check, node->process))
        return;
    struct finding *finding = begin(check, node, FINDING_POSSIBLE_HANG, place_of(check, node));
    if (!finding)
        return;
    finding->message = must_format("%s waits, ", stack_culprit(catalog, node->thread->stack));
    if (follows_death)
        text_append(
            &finding->message,
            "and its whole family of processes has come to a stand since the child %u (%s) was killed by %s",
            child->pid, catalog_text(catalog, child->name), text_signal(child->signal).text);
    else
        text_append(&finding->message, "for the result of a pool whose workers are all idle, as they are "
                                       "after one has died with a task in hand");
    finding->signal = follows_death ? child->signal : 0;
    finding->hint = must_copy("A dead worker's task, and any lock that it held, are lost. Find out why it "
                              "died: SIGKILL is often the kernel's, for lack of memory. "
                              "concurrent.futures.ProcessPoolExecutor raises an error in this case.");
    add_blocked(check, finding, node);
    finding_publish(check->analysis, finding);
}

static void check_family(struct analysis *analysis, uint64_t least_stall, bool is_trial)
{
    struct family_check check = {analysis, family_graph_build(analysis->model, least_stall), least_stall,
                                 is_trial};
    check_cycles(&check);
    vec_each(node, &check.graph.nodes)
        check_dead_owner(&check, node);
    vec_each(node, &check.graph.nodes)
        if (node->thread == node->process->standing.threads.items)
            check_lost_worker(&check, node);
    family_graph_free(&check.graph);
}

void detect_family_hang(struct analysis *analysis, const struct event *event)
{
    check_family(analysis, MAX(event->snapshot.hang_timeout, 1), false);
    if (event->flags & FAMILY_TO_SHOW)
        check_family(analysis, 0, true);
}
