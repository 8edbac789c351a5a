#include "model/lifecycle.h"

/* No allocator call takes this long, so one that was running at the attach has returned by then. */
#define SETTLING_TIME SECOND
#define MAX_UNSCANNED 16
#define MAX_ENDED_THREADS 65536
#define MAX_ENDED_FOOTPRINTS 256

static void scene_free(struct fork_scene *scene)
{
    if (!scene || --scene->references)
        return;
    map_free(&scene->worker_of_runtime);
    vec_free(&scene->left_behind);
    vec_free(&scene->initializers);
    free(scene);
}

static struct fork_scene *scene_new(uint32_t parent, uint32_t forker, uint32_t stack)
{
    struct fork_scene *scene = must_alloc(sizeof(*scene));
    *scene = (struct fork_scene){.references = 1, .parent = parent, .forker = forker, .stack = stack};
    return scene;
}

static struct fork_scene *scene_share(struct fork_scene *scene)
{
    scene->references++;
    return scene;
}

static struct space *space_new(void)
{
    struct space *space = must_alloc(sizeof(*space));
    space->references = 1;
    return space;
}

static void thread_free(struct thread *thread)
{
    scene_free(thread->fork);
    vec_free(&thread->touched_during_fork);
    free(thread);
}

/* The memory command tells of what is there, and of an ended process only if that was the first of its
 * family. */
static bool is_footprint_wanted(const struct model *model, const struct process *process, enum block_end end)
{
    if (end != BLOCK_LEFT || model->footprints.count > MAX_ENDED_FOOTPRINTS + model->processes.count)
        return false;
    if (model->session_flags & SESSION_OF_MEMORY)
        return !process->footprint->has_ended || !model_find_process(model, process->parent);
    return process->footprint->latest.figures.count;
}

static void drop_footprint(struct model *model, struct footprint *footprint)
{
    size_t index = model->footprints.count - 1;
    while (model->footprints.items[index] != footprint)
        index--;
    vec_remove_at(&model->footprints, index);
    vec_each(growth, &footprint->growth)
        if (growth->bytes)
            profile_remove(&model->history.profile, growth->stack, growth->bytes, BLOCK_NEVER_WAS);
    footprint_free(footprint);
}

void standing_clear(struct standing *standing)
{
    vec_free(&standing->threads);
    vec_free(&standing->links);
}

/* All that exec takes away. */
static void drop_image(struct model *model, struct process *process, enum block_end end)
{
    if (!--process->space->references) {
        struct space *space = process->space;
        if (end == BLOCK_LEFT && !space->is_scanned && space->heap.live_bytes &&
            model->unscanned.count < MAX_UNSCANNED)
            u32_vec_add_once(&model->unscanned, process->name);
        heap_close(&space->heap, &model->history,
                   end == BLOCK_LEFT && space->is_scanned ? BLOCK_LEFT_SCANNED : end);
        heap_close(&space->pools, &model->pool_history, end);
        own_mappings_close(&space->own_mappings, &model->history.profile,
                           end == BLOCK_LEFT ? BLOCK_LEFT_MAPPED : end);
        map_free(&space->ended_threads);
        vec_free(&process->space->mappings);
        vec_free(&process->space->unloaded);
        free(process->space);
    }
    map_each(entry, &process->threads)
        thread_free(entry->pointer);
    map_free(&process->threads);
    vec_free(&process->initializers);
    vec_free(&process->snapshot);
    vec_free(&process->links);
    standing_clear(&process->standing);
    scene_free(process->origin);
    model->resident -= process->resident;
    if (process->footprint && !is_footprint_wanted(model, process, end))
        drop_footprint(model, process->footprint);
    *process = (struct process){.pid = process->pid,
                                .parent = process->parent,
                                .labels = process->labels,
                                .fork_stack = process->fork_stack};
}

struct process *process_new(struct model *model, uint32_t pid)
{
    struct process *process = model_find_process(model, pid);
    if (process)
        process_end(model, process, BLOCK_FORGOTTEN);
    process = must_alloc(sizeof(*process));
    process->pid = pid;
    process->space = space_new();
    map_put(&model->processes, pid)->pointer = process;
    return process;
}

void process_end(struct model *model, struct process *process, enum block_end end)
{
    drop_image(model, process, end);
    map_remove(&model->processes, process->pid);
    vec_free(&process->labels);
    model->latest = NULL;
    free(process);
}

void process_exec(struct model *model, struct process *process, const struct event *event)
{
    drop_image(model, process, BLOCK_FORGOTTEN);
    process->name = event->process.name;
    process->space = space_new();
    process->space->heap.is_complete = process->space->is_seen_from_start = true;
}

/* The kernel tells of a fork some time after it copied the memory. What other threads did since fork() was
 * called may or may not be in the copy. */
static void copy_heap(struct model *model, struct heap *child, struct heap *parent,
                      const struct thread *forker, bool is_threaded)
{
    if (is_threaded && !forker->fork) {
        heap_fork_without_blocks(child, parent);
        return;
    }
    heap_fork(child, parent);
    vec_each(address, &forker->touched_during_fork) {
        heap_undo_allocation(child, &model->history, *address);
        child->is_complete = false;
    }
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
    child->is_seen_from_start = parent->is_seen_from_start;
    child->main_stack_start = parent->main_stack_start;
    child->main_stack_end = parent->main_stack_end;
    child->is_heap_broken = parent->is_heap_broken;
    child->has_only_silent_damage = parent->has_only_silent_damage;
    child->overflow_writer = parent->overflow_writer;
}

void process_fork(struct model *model, struct process *parent, const struct event *event)
{
    if (!event->fork.child || event->fork.child == parent->pid)
        return;
    struct process *child = process_new(model, event->fork.child);
    child->parent = parent->pid;
    child->name = parent->name;
    vec_append(&child->labels, &parent->labels);
    struct space *space = child->space;
    if (event->flags & FORK_SHARES_MEMORY) {
        free(space);
        child->space = parent->space;
        child->space->references++;
        return;
    }

    const struct thread *forker = process_thread(parent, event->tid);
    bool is_threaded = event->flags & FORK_THREADED;
    child->fork_stack = forker->fork ? forker->fork->stack : 0;
    copy_heap(model, &space->heap, &parent->space->heap, forker, is_threaded);
    if (is_threaded)
        heap_fork_without_blocks(&space->pools, &parent->space->pools);
    else
        heap_fork(&space->pools, &parent->space->pools);
    inherit_space_facts(space, parent->space);

    child->cuda = parent->cuda;
    if (child->cuda.pid == parent->pid && forker->fork)
        child->cuda.fork_stack = forker->fork->stack;
    /* A grandchild lacks the same threads as the child, whose fork remains the cause. */
    if (forker->fork && (is_threaded || !parent->origin || !parent->origin->left_behind.count))
        child->origin = scene_share(forker->fork);
    else if (parent->origin)
        child->origin = scene_share(parent->origin);
    else
        child->origin = scene_new(parent->pid, event->tid, 0);
    vec_each(initializer, &parent->initializers) {
        if (initializer->tid == event->tid) {
            vec_push(&child->initializers, *initializer);
            child->initializers.items[child->initializers.count - 1].tid = child->pid;
        }
    }
}

void thread_start(struct process *process, const struct event *event)
{
    struct thread *creator = map_get_pointer(&process->threads, event->tid);
    struct thread *thread = process_thread(process, event->thread_start.tid);
    process->space->has_had_threads |= event->thread_start.tid != process->pid;
    if (creator) {
        thread->spawn_stack = creator->next_spawn_stack;
        thread->runtime = creator->next_runtime;
        creator->next_spawn_stack = creator->next_runtime = 0;
    }
    if (event->flags & THREAD_UNSETTLED && !thread->is_unsettled) {
        thread->is_unsettled = true;
        process->unsettled_threads++;
        process->settled_by = event->time + SETTLING_TIME;
    }
}

void thread_settle(struct process *process, uint32_t tid)
{
    struct thread *thread = map_get_pointer(&process->threads, tid);
    if (thread && thread->is_unsettled) {
        thread->is_unsettled = false;
        process->unsettled_threads--;
    }
}

void thread_end(struct process *process, uint32_t tid, uint64_t thread_pointer)
{
    struct thread *thread = map_get_pointer(&process->threads, tid);
    if (thread && thread_pointer && tid != process->pid &&
        process->space->ended_threads.count < MAX_ENDED_THREADS)
        map_put(&process->space->ended_threads, thread_pointer)->value = thread->spawn_stack + 1ULL;
    for (size_t i = process->initializers.count; i--;)
        if (process->initializers.items[i].tid == tid)
            vec_remove(&process->initializers, &process->initializers.items[i]);
    if (!thread)
        return;
    thread_settle(process, tid);
    thread_end_fork(process, tid);
    map_remove(&process->threads, tid);
    thread_free(thread);
}

void thread_begin_fork(struct process *process, const struct event *event)
{
    thread_end_fork(process, event->tid);
    process_thread(process, event->tid)->fork = scene_new(process->pid, event->tid, event->stack);
    process->forks_under_way++;
}

void thread_end_fork(struct process *process, uint32_t tid)
{
    struct thread *thread = map_get_pointer(&process->threads, tid);
    if (!thread || !thread->fork)
        return;
    scene_free(thread->fork);
    thread->fork = NULL;
    vec_free(&thread->touched_during_fork);
    process->forks_under_way--;
}

void process_keep_snapshot(struct process *process, const struct event *event)
{
    struct fork_scene *scene = NULL;
    if (event->snapshot.kind == SNAPSHOT_OF_FAMILY) {
        standing_clear(&process->standing);
        vec_append(&process->standing.threads, &process->snapshot);
        vec_append(&process->standing.links, &process->links);
        process->standing.flags = event->flags;
    }
    if (event->snapshot.kind == SNAPSHOT_AT_FORK) {
        scene = process_thread(process, event->tid)->fork;
    } else if (event->snapshot.kind == SNAPSHOT_AT_PARENT && !process->origin) {
        scene = process->origin = scene_new(process->parent, 0, 0);
    }
    if (!scene || scene->has_snapshot)
        return;
    scene->has_snapshot = true;
    scene->is_at_fork = event->snapshot.kind == SNAPSHOT_AT_FORK && !(event->flags & SNAPSHOT_LATE);
    vec_each(view, &process->snapshot)
        if (view->tid != scene->forker)
            vec_push(&scene->left_behind, *view);
    vec_append(&scene->initializers, &process->initializers);
    vec_each(view, &scene->left_behind)
        if (view->runtime && view->tid != scene->parent && !map_get(&scene->worker_of_runtime, view->runtime))
            map_put(&scene->worker_of_runtime, view->runtime)->pointer = view;
}

struct model *model_new(struct catalog *catalog)
{
    struct model *model = must_alloc(sizeof(*model));
    model->catalog = catalog;
    return model;
}

void model_free(struct model *model)
{
    if (!model)
        return;
    struct map processes;
    map_copy(&processes, &model->processes);
    map_each(entry, &processes)
        process_end(model, entry->pointer, BLOCK_FORGOTTEN);
    map_free(&processes);
    map_free(&model->processes);
    heap_history_free(&model->history);
    heap_history_free(&model->pool_history);
    vec_each(footprint, &model->footprints)
        footprint_free(*footprint);
    vec_free(&model->footprints);
    vec_free(&model->leaks);
    vec_free(&model->unscanned);
    vec_free(&model->blind_spots);
    vec_free(&model->killed);
    free(model);
}

struct process *model_process(struct model *model, uint32_t pid)
{
    if (!model->latest || model->latest->pid != pid) {
        struct process *process = model_find_process(model, pid);
        model->latest = process ? process : process_new(model, pid);
    }
    return model->latest;
}
