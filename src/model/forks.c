#include "model/forks.h"

#include <assert.h>

#include "model/initializers.h"

#define MAX_TOUCHED_DURING_FORK (1 << 20)

struct fork_state *fork_state_new(uint32_t parent, uint32_t forker, uint32_t stack)
{
    struct fork_state *fork = must_alloc(sizeof(*fork));
    *fork = (struct fork_state){.references = 1, .parent = parent, .forker = forker, .stack = stack};
    return fork;
}

struct fork_state *fork_state_share(struct fork_state *fork)
{
    fork->references++;
    return fork;
}

void fork_state_release(struct fork_state *fork)
{
    if (!fork)
        return;
    assert(fork->references > 0);
    fork->references--;
    if (fork->references)
        return;
    map_free(&fork->worker_of_runtime);
    vec_free(&fork->left_behind);
    vec_free(&fork->initializers);
    free(fork);
}

void thread_begin_fork(struct process *process, const struct event *event)
{
    struct thread *thread = process_thread(process, event->tid);
    /* The end of its previous fork may have been lost. */
    thread_end_fork(process, event->tid ? event->tid : process->pid);
    assert(!thread->fork);
    thread->fork = fork_state_new(process->pid, event->tid, event->stack);
    process->forks_under_way++;
}

void thread_end_fork(struct process *process, uint32_t tid)
{
    struct thread *thread = map_get_pointer(&process->threads, tid);
    if (!thread || !thread->fork)
        return;
    fork_state_release(thread->fork);
    thread->fork = NULL;
    vec_free(&thread->touched_during_fork);
    assert(process->forks_under_way > 0);
    process->forks_under_way--;
}

void forks_note_heap_call(struct process *process, const struct event *event)
{
    map_each(entry, &process->threads) {
        uint32_t tid = (uint32_t)entry->key;
        struct thread *thread = entry->pointer;
        if (!thread->fork || tid == event->tid)
            continue;
        vec_push(&thread->touched_during_fork, event->heap.address);
        /* Giving up is safe: the child then inherits no blocks at all. */
        if (thread->touched_during_fork.count > MAX_TOUCHED_DURING_FORK)
            thread_end_fork(process, tid);
    }
}

static void inherit_heap(struct heap *child, struct heap *parent, struct heap_history *history,
                         const struct thread *forker, bool is_threaded)
{
    /* Without the beginning of the fork, there is no list of what the other threads touched. */
    if (is_threaded && !forker->fork) {
        heap_fork_without_blocks(child, parent);
        return;
    }
    heap_fork(child, parent);
    vec_each(address, &forker->touched_during_fork) {
        heap_undo_allocation(child, history, *address);
        child->is_complete = false;
    }
}

/* The blocks of pools are never listed as touched. */
static void inherit_pools(struct heap *child, struct heap *parent, bool is_threaded)
{
    if (is_threaded)
        heap_fork_without_blocks(child, parent);
    else
        heap_fork(child, parent);
}

/* All that is known of the parent's memory holds for the copy too. Only what counts as the parent's own leak
 * stays behind: its own mappings, its ended threads, and whether it has been scanned. */
static void inherit_space_facts(struct space *child, const struct space *parent)
{
    vec_append(&child->mappings, &parent->mappings);
    vec_append(&child->unloaded, &parent->unloaded);
    child->loads = parent->loads;
    child->module_flags = parent->module_flags;
    child->has_had_threads = parent->has_had_threads;
    child->is_exec_seen = parent->is_exec_seen;
    child->is_seen_from_start = parent->is_seen_from_start;
    child->main_stack_start = parent->main_stack_start;
    child->main_stack_end = parent->main_stack_end;
    child->is_heap_broken = parent->is_heap_broken;
    child->has_only_silent_damage = parent->has_only_silent_damage;
    child->overflow_writer = parent->overflow_writer;
}

/* Returns a reference to the fork that explains which threads the child lacks. */
static struct fork_state *choose_birth_fork(const struct process *parent, const struct thread *forker,
                                            const struct event *event)
{
    /* A grandchild lacks the same threads as its parent, so the earlier fork remains the cause. */
    bool parent_lacks_threads = parent->birth_fork && parent->birth_fork->left_behind.count;
    bool is_earlier_fork_the_cause = parent_lacks_threads && !(event->flags & FORK_THREADED);
    if (forker->fork && !is_earlier_fork_the_cause)
        return fork_state_share(forker->fork);
    if (parent->birth_fork)
        return fork_state_share(parent->birth_fork);
    return fork_state_new(parent->pid, event->tid, 0);
}

void fork_inherit(struct model *model, struct process *child, struct process *parent,
                  const struct event *event)
{
    assert(child->space != parent->space);
    const struct thread *forker = process_thread(parent, event->tid);
    bool is_threaded = event->flags & FORK_THREADED;
    inherit_heap(&child->space->heap, &parent->space->heap, &model->history, forker, is_threaded);
    inherit_pools(&child->space->pools, &parent->space->pools, is_threaded);
    inherit_space_facts(child->space, parent->space);
    initializers_inherit(child, parent, event->tid);
    child->birth_fork = choose_birth_fork(parent, forker, event);
    child->cuda = parent->cuda;
    if (forker->fork) {
        child->fork_stack = forker->fork->stack;
        if (parent->cuda.pid == parent->pid)
            child->cuda.fork_stack = forker->fork->stack;
    }
}
