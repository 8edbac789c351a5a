#include "model/lifecycle.h"

#include <assert.h>

#include "model/apply_devices.h"
#include "model/forks.h"
#include "model/initializers.h"
#include "model/locals.h"
#include "model/snapshots.h"

/* No allocator call takes this long, so one that was running at the attach has returned by then. */
#define LONGEST_ALLOCATOR_CALL SECOND
#define MAX_UNSCANNED 16
#define MAX_ENDED_THREADS 65536
#define MAX_ENDED_FOOTPRINTS 256

static struct space *space_new(void)
{
    struct space *space = must_alloc(sizeof(*space));
    space->references = 1;
    return space;
}

/* Takes the space's live blocks and own mappings out of the profiles. */
static void close_memory(struct model *model, struct space *space, uint32_t program_name, enum block_end end)
{
    enum block_end end_of_blocks = end;
    enum block_end end_of_mappings = end;
    if (end == BLOCK_LEFT) {
        end_of_mappings = BLOCK_LEFT_MAPPED;
        if (space->is_scanned)
            end_of_blocks = BLOCK_LEFT_SCANNED;
        else if (space->heap.live_bytes && model->unscanned.count < MAX_UNSCANNED)
            u32_vec_add_once(&model->unscanned, program_name);
    }
    heap_close(model->catalog, &space->heap, &model->history, end_of_blocks);
    heap_close(model->catalog, &space->pools, &model->pool_history, end);
    own_mappings_close(&space->own_mappings, &model->history.profile, end_of_mappings);
}

/* Drops the process's reference to its address space, and frees that with the last. */
static void release_space(struct model *model, struct process *process, enum block_end end)
{
    struct space *space = process->space;
    assert(space->references > 0);
    space->references--;
    if (space->references)
        return;
    close_memory(model, space, process->name, end);
    map_free(&space->ended_threads);
    vec_free(&space->mappings);
    vec_free(&space->unloaded);
    free(space);
}

static void thread_free(struct thread *thread)
{
    fork_state_release(thread->fork);
    vec_free(&thread->touched_during_fork);
    free(thread);
}

/* Whether the report will show the footprint of a process that leaves the model. */
static bool is_footprint_wanted(const struct model *model, const struct process *process, enum block_end end)
{
    if (end != BLOCK_LEFT || model->footprints.count > MAX_ENDED_FOOTPRINTS + model->processes.count)
        return false;
    /* The memory command tells of what is running, and of an ended process only if that was the first of its
     * family. */
    if (model->session_flags & SESSION_OF_MEMORY)
        return !process->footprint->has_ended || !model_find_process(model, process->parent);
    return process->footprint->latest.figures.count > 0;
}

static void forget_growth(struct model *model, struct footprint *footprint)
{
    vec_each(growth, &footprint->growth) {
        if (growth->bytes)
            profile_remove(&model->history.profile, growth->stack, growth->bytes, BLOCK_NEVER_WAS);
        *growth = (struct growth){.stack = growth->stack};
    }
}

void model_forget_growth(struct model *model)
{
    vec_each(footprint, &model->footprints)
        forget_growth(model, *footprint);
}

/* Frees one of the model's footprints, and takes its growth out of the profile. */
static void drop_footprint(struct model *model, struct footprint *footprint)
{
    size_t index = model->footprints.count - 1;
    while (model->footprints.items[index] != footprint) {
        assert(index > 0);
        index--;
    }
    vec_remove_at(&model->footprints, index);
    forget_growth(model, footprint);
    footprint_free(footprint);
}

/* Frees all that an exec takes away. The process is left without an address space. */
static void drop_image(struct model *model, struct process *process, enum block_end end)
{
    assert(end == BLOCK_LEFT || end == BLOCK_FORGOTTEN);
    release_space(model, process, end);
    map_each(entry, &process->threads)
        thread_free(entry->pointer);
    map_free(&process->threads);
    vec_free(&process->initializers);
    vec_free(&process->snapshot);
    vec_free(&process->links);
    vec_free(&process->clues);
    family_snapshot_clear(&process->family_snapshot);
    task_list_clear(&process->tasks);
    locals_clear(&process->locals);
    process_end_devices(model, process);
    vec_free(&process->refusal.lines);
    fork_state_release(process->birth_fork);
    model->resident -= process->resident;
    if (process->footprint && !is_footprint_wanted(model, process, end))
        drop_footprint(model, process->footprint);
    *process = (struct process){.pid = process->pid,
                                .parent = process->parent,
                                .labels = process->labels,
                                .fork_stack = process->fork_stack};
}

/* Adds a process, which takes over one reference to `space`. */
static struct process *process_new(struct model *model, uint32_t pid, struct space *space)
{
    assert(pid != 0);
    /* If the pid is still known, the exit of its previous process was lost. */
    struct process *previous = model_find_process(model, pid);
    if (previous)
        process_end(model, previous, BLOCK_FORGOTTEN);
    struct process *process = must_alloc(sizeof(*process));
    process->pid = pid;
    process->space = space;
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
    bool follows_heap = !(model->session_flags & SESSION_WITHOUT_HEAP);
    process->space->is_exec_seen = follows_heap;
    process->space->is_seen_from_start = follows_heap;
    process->space->heap.is_complete = follows_heap;
}

static struct space *space_share(struct space *space)
{
    space->references++;
    return space;
}

void process_fork(struct model *model, struct process *parent, const struct event *event)
{
    if (!event->fork.child || event->fork.child == parent->pid)
        return; /* only a damaged recording says so */
    bool shares_memory = event->flags & FORK_SHARES_MEMORY;
    struct space *space = shares_memory ? space_share(parent->space) : space_new();
    struct process *child = process_new(model, event->fork.child, space);
    child->parent = parent->pid;
    child->name = parent->name;
    child->script = parent->script;
    vec_append(&child->labels, &parent->labels);
    if (!shares_memory)
        fork_inherit(model, child, parent, event);
}

void thread_start(struct process *process, const struct event *event)
{
    struct thread *creator = map_get_pointer(&process->threads, event->tid);
    struct thread *thread = process_thread(process, event->thread_start.tid);
    if (event->thread_start.tid != process->pid)
        process->space->has_had_threads = true;
    if (creator) {
        thread->spawn_stack = creator->next_spawn_stack;
        thread->runtime = creator->next_runtime;
        creator->next_spawn_stack = 0;
        creator->next_runtime = 0;
    }
    if (event->flags & THREAD_MAY_BE_IN_CALL && !thread->may_be_in_unseen_call) {
        thread->may_be_in_unseen_call = true;
        process->threads_in_unseen_calls++;
        process->unseen_calls_end_by = event->time + LONGEST_ALLOCATOR_CALL;
    }
}

void thread_leave_unseen_call(struct process *process, uint32_t tid)
{
    struct thread *thread = map_get_pointer(&process->threads, tid);
    if (!thread || !thread->may_be_in_unseen_call)
        return;
    thread->may_be_in_unseen_call = false;
    assert(process->threads_in_unseen_calls > 0);
    process->threads_in_unseen_calls--;
}

/* The search for leaks will look whether the thread was joined, and if not, name where it was started. */
static void remember_ended_thread(struct space *space, const struct thread *thread, uint64_t thread_pointer)
{
    if (thread_pointer && space->ended_threads.count < MAX_ENDED_THREADS)
        map_put(&space->ended_threads, thread_pointer)->value = thread->spawn_stack + 1ULL;
}

void thread_end(struct process *process, const struct event *event)
{
    uint32_t tid = event->tid;
    initializers_end_for_thread(process, tid);
    struct thread *thread = map_get_pointer(&process->threads, tid);
    if (!thread)
        return;
    if (tid != process->pid)
        remember_ended_thread(process->space, thread, event->thread_exit.thread_pointer);
    thread_leave_unseen_call(process, tid);
    thread_end_fork(process, tid);
    map_remove(&process->threads, tid);
    thread_free(thread);
}

struct model *model_new(struct catalog *catalog)
{
    struct model *model = must_alloc(sizeof(*model));
    model->catalog = catalog;
    return model;
}

static void end_all_processes(struct model *model)
{
    /* Each removes itself from the model's map, so this goes through a copy. */
    struct map processes;
    map_copy(&processes, &model->processes);
    map_each(entry, &processes)
        process_end(model, entry->pointer, BLOCK_FORGOTTEN);
    map_free(&processes);
}

void model_free(struct model *model)
{
    if (!model)
        return;
    end_all_processes(model);
    map_free(&model->processes);
    heap_history_free(&model->history);
    heap_history_free(&model->pool_history);
    vec_each(footprint, &model->footprints)
        footprint_free(*footprint);
    vec_free(&model->footprints);
    vec_each(device, &model->devices)
        device_free(*device);
    vec_free(&model->devices);
    cluster_free(&model->cluster);
    vec_free(&model->leaks);
    vec_free(&model->unscanned);
    vec_free(&model->blind_spots);
    vec_free(&model->killed);
    free(model);
}

struct process *model_process(struct model *model, uint32_t pid)
{
    /* Events come in long runs from one process. */
    if (model->latest && model->latest->pid == pid)
        return model->latest;
    struct process *process = model_find_process(model, pid);
    if (!process)
        process = process_new(model, pid, space_new());
    model->latest = process;
    return process;
}
