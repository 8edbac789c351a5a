#include "model/snapshots.h"

#include "model/forks.h"
#include "model/stack.h"

void snapshot_add_thread(const struct catalog *catalog, struct process *process, const struct event *event)
{
    struct thread_view view = {
        .tid = event->tid,
        .stack = event->stack,
        .name = event->thread_state.name,
        .owner = event->thread_state.owner,
        .flags = event->flags,
        .wait = event->thread_state.wait,
        .address = event->thread_state.address,
        .stalled = event->thread_state.stalled,
        .running_once = event->thread_state.running_once,
        .pid = process->pid,
        .first_link = (uint32_t)process->links.count,
    };
    if (!view.owner.pid)
        view.owner.pid = process->pid;
    const struct thread *thread = map_get_pointer(&process->threads, event->tid);
    if (thread) {
        view.spawn_stack = thread->spawn_stack;
        view.runtime = thread->runtime;
    }
    /* std::thread starts every thread in the C++ runtime, so there the stack tells more than the start
     * routine. */
    if (!view.runtime || catalog_module(catalog, view.runtime)->flags & MODULE_RUNTIME)
        view.runtime = stack_outermost_module(catalog, view.stack);
    vec_push(&process->snapshot, view);
}

void snapshot_add_link(struct process *process, const struct event *event)
{
    if (event->flags & LINK_KILLED) {
        process->lost_child = (struct lost_child){.pid = event->link.to.pid,
                                                  .name = event->link.name,
                                                  .signal = event->link.to.tid,
                                                  .time = event->time};
    } else if (process->snapshot.count) {
        struct thread_view *waiter = &process->snapshot.items[process->snapshot.count - 1];
        /* Only a damaged recording has a link after a detail. */
        if (waiter->details)
            return;
        vec_push(&process->links, *event);
        waiter->links++;
    }
}

void snapshot_add_detail(struct process *process, const struct event *event)
{
    if (!process->snapshot.count)
        return;
    vec_push(&process->links, *event);
    process->snapshot.items[process->snapshot.count - 1].details++;
}

void family_snapshot_clear(struct family_snapshot *snapshot)
{
    vec_free(&snapshot->threads);
    vec_free(&snapshot->links);
}

static void keep_for_family(struct process *process, uint16_t flags)
{
    struct family_snapshot *kept = &process->family_snapshot;
    family_snapshot_clear(kept);
    vec_append(&kept->threads, &process->snapshot);
    vec_append(&kept->links, &process->links);
    kept->flags = flags;
}

/* Only the first snapshot is kept. `worker_of_runtime` points into it, so it must not change afterwards. */
static void keep_for_fork(struct fork_state *fork, const struct process *process, bool is_at_fork)
{
    if (!fork || fork->has_snapshot)
        return;
    fork->has_snapshot = true;
    fork->is_at_fork = is_at_fork;
    vec_append(&fork->initializers, &process->initializers);
    vec_each(view, &process->snapshot)
        if (view->tid != fork->forker)
            vec_push(&fork->left_behind, *view);
    vec_each(view, &fork->left_behind) {
        bool is_worker = view->runtime && view->tid != fork->parent; /* the main thread is none */
        if (is_worker && !map_get(&fork->worker_of_runtime, view->runtime))
            map_put(&fork->worker_of_runtime, view->runtime)->pointer = view;
    }
}

void snapshot_close(struct process *process, const struct event *event)
{
    if (event->snapshot.kind == SNAPSHOT_OF_FAMILY) {
        keep_for_family(process, event->flags);
    } else if (event->snapshot.kind == SNAPSHOT_AT_FORK) {
        keep_for_fork(process_thread(process, event->tid)->fork, process, !(event->flags & SNAPSHOT_LATE));
    } else if (event->snapshot.kind == SNAPSHOT_AT_PARENT && !process->birth_fork) {
        process->birth_fork = fork_state_new(process->parent, 0, 0);
        keep_for_fork(process->birth_fork, process, /*is_at_fork=*/false);
    }
    process->snapshot.count = 0;
    process->links.count = 0;
}
