#include "model/apply.h"

#include <sys/wait.h>

#include "model/apply_memory.h"
#include "model/stack.h"

#define MAX_INITIALIZERS 4096
#define MAX_KILLED 100000
/* The kernel's default limit on mappings allows a quarter as many libraries. */
#define MAX_MAPPINGS 65536
#define UNLOADED_KEPT 32
#define MAX_TOUCHED_DURING_FORK (1 << 20)

static void add_thread_view(const struct model *model, struct process *process, const struct event *event)
{
    const struct thread *thread = map_get_pointer(&process->threads, event->tid);
    struct thread_view view = {
        .tid = event->tid,
        .stack = event->stack,
        .owner = {event->thread_state.owner.tid,
                  event->thread_state.owner.pid ? event->thread_state.owner.pid : process->pid},
        .flags = event->flags,
        .wait = event->thread_state.wait,
        .address = event->thread_state.address,
        .stalled = event->thread_state.stalled,
        .running_once = event->thread_state.running_once,
        .spawn_stack = thread ? thread->spawn_stack : 0,
        .runtime = thread ? thread->runtime : 0,
        .pid = process->pid,
        .first_link = (uint32_t)process->links.count,
    };
    /* std::thread starts every thread in the C++ runtime. */
    if (!view.runtime || catalog_module(model->catalog, view.runtime)->flags & MODULE_RUNTIME)
        view.runtime = stack_outermost_module(model->catalog, view.stack);
    vec_push(&process->snapshot, view);
}

static void add_link(const struct model *model, struct process *process, const struct event *event)
{
    if (event->flags & LINK_KILLED) {
        process->lost_child =
            (struct lost_child){event->link.to.pid, event->link.name, event->link.to.tid, model->time};
    } else if (process->snapshot.count) {
        vec_push(&process->links, *event);
        process->snapshot.items[process->snapshot.count - 1].links++;
    }
}

static void note_death(struct model *model, const struct process *process, uint32_t signal)
{
    struct process *parent = model_find_process(model, process->parent);
    if (model->killed.count < MAX_KILLED)
        vec_push(&model->killed,
                 (struct killed_process){process->pid, process->name, signal, process->crash_stack});
    if (parent && !signal_asks_to_end(signal))
        parent->lost_child = (struct lost_child){process->pid, process->name, signal, model->time};
}

/* Returns whether a call that we saw only half of may still be running. */
static bool note_heap_activity(struct process *process, const struct event *event)
{
    if (process->forks_under_way) {
        map_each(entry, &process->threads) {
            struct thread *thread = entry->pointer;
            if (!thread->fork || entry->key == event->tid)
                continue;
            vec_push(&thread->touched_during_fork, event->heap.address);
            if (thread->touched_during_fork.count > MAX_TOUCHED_DURING_FORK)
                thread_end_fork(process, (uint32_t)entry->key);
        }
    }
    if (!process->unsettled_threads || event->time >= process->settled_by)
        return false;
    thread_settle(process, event->tid);
    return true;
}

static void apply_heap_event(struct model *model, struct process *process, const struct event *event)
{
    struct heap *heap = &process->space->heap;
    bool is_unsure = note_heap_activity(process, event);
    model->events++;
    model->allocator_used[event->heap.allocator] = true;
    if (event->type == EVENT_ALLOC) {
        heap_allocate(heap, &model->history, event, is_unsure);
        return;
    }
    if (event->flags & FREE_FOREIGN_OK) {
        const struct block *block = ledger_find(&heap->ledger, event->heap.address);
        if (!block || block->allocator != event->heap.allocator)
            return;
    }
    if (!(event->flags & (FREE_UNMAPPED | FREE_ON_STACK)) || ledger_find(&heap->ledger, event->heap.address))
        heap_release(heap, &model->history, event, is_unsure);
}

static void remove_mapping(struct space *space, uint64_t start)
{
    size_t below = vec_count_up_to(&space->mappings, start, start);
    if (below && space->mappings.items[below - 1].start == start)
        vec_remove_at(&space->mappings, below - 1);
}

static void unload(struct space *space, const struct event *event)
{
    const struct mapping *mapping = space_find_mapping(space, event->map.start);
    if (mapping) {
        if (space->unloaded.count == UNLOADED_KEPT)
            vec_remove_at(&space->unloaded, 0);
        vec_push(&space->unloaded, *mapping);
        space->unloaded.items[space->unloaded.count - 1].unload_stack = event->stack;
    }
    remove_mapping(space, event->map.start);
}

static void add_mapping(struct model *model, struct process *process, const struct event *event)
{
    struct space *space = process->space;
    struct mapping mapping = {.start = event->map.start,
                              .end = event->map.start + event->map.size,
                              .bias = event->map.bias,
                              .module = event->map.module,
                              .allocator = event->map.allocator,
                              .load_stack = event->stack,
                              .first_of_load = event->map.module,
                              .order = space->loads++,
                              .is_later_part = event->flags & MAP_LATER_PART};
    /* The innermost dlopen of this thread now has its library. The first to be announced is the one asked
     * for. */
    struct initializer *load = NULL;
    vec_each(initializer, &process->initializers)
        if (initializer->kind == INIT_CONSTRUCTOR && initializer->tid == event->tid &&
            (!load || initializer->word < load->word))
            load = initializer;
    if (load && event->stack) {
        load->module = load->module ? load->module : event->map.module;
        mapping.first_of_load = load->module;
        mapping.load_stack = load->stack;
    }
    remove_mapping(space, mapping.start);
    if (space->mappings.count < MAX_MAPPINGS)
        vec_insert(&space->mappings, vec_count_up_to(&space->mappings, start, mapping.start), mapping);
    space->module_flags |= catalog_module(model->catalog, event->map.module)->flags;
}

static void end_initializer(struct process *process, uint64_t word)
{
    struct initializer *initializer = (struct initializer *)initializers_find(&process->initializers, word);
    if (initializer)
        vec_remove(&process->initializers, initializer);
}

/* The runtime has once routines for lesser things too, such as its error texts. */
static bool starts_cuda_driver(const struct catalog *catalog, const struct event *event)
{
    bool involves_driver = event->init.kind == INIT_CONSTRUCTOR;
    uint32_t call = stack_find_role(catalog, event->stack, FRAME_CUDA);
    for (uint32_t at = event->stack; call && at != stack_caller(catalog, call);
         at = stack_caller(catalog, at))
        involves_driver |= stack_module_flags(catalog, at) & MODULE_CUDA_DRIVER;
    return call && involves_driver;
}

static void begin_initializer(const struct model *model, struct process *process, const struct event *event)
{
    end_initializer(process, event->init.word);
    /* Each one that throws stays listed until a fork checks it. */
    if (process->initializers.count >= MAX_INITIALIZERS)
        vec_remove(&process->initializers, &process->initializers.items[0]);
    vec_push(&process->initializers, (struct initializer){.word = event->init.word,
                                                          .tid = event->tid,
                                                          .stack = event->stack,
                                                          .kind = event->init.kind});
    if (!process->cuda.pid && starts_cuda_driver(model->catalog, event))
        process->cuda = (struct cuda_use){.pid = process->pid, .stack = event->stack};
}

static void apply_session_event(struct model *model, const struct event *event)
{
    if (event->type == EVENT_SESSION) {
        model->host = event->session.host;
        model->session_flags = event->flags;
        model->started_at = event->session.started_at;
        model->hang_timeout = event->session.hang_timeout;
        model->command = model->command_pid = 0;
    } else if (event->type == EVENT_COMMAND) {
        model->command = event->command.text;
        model->command_pid = event->command.pid;
    } else if (event->type == EVENT_FAMILY) {
        map_each(entry, &model->processes)
            standing_clear(&((struct process *)entry->pointer)->standing);
    } else if (event->type == EVENT_LOSS) {
        model->lost += event->loss.count;
    } else if (event->type == EVENT_BLIND_SPOT) {
        blind_spots_add(&model->blind_spots, blind_spot_of_event(event));
    }
}

static void apply_process_event(struct model *model, struct process *process, const struct event *event)
{
    struct space *space = process->space;
    switch (event->type) {
    case EVENT_FREE_UNDONE:
        note_heap_activity(process, event);
        heap_undo_release(&space->heap, &model->history, event->heap.address);
        break;
    case EVENT_ALLOC_UNDONE:
        model->events -= model->events > 0;
        heap_undo_allocation(&space->heap, &model->history, event->heap.address);
        break;
    case EVENT_PROCESS:
        process->name = event->process.name;
        process->parent = event->process.parent;
        break;
    case EVENT_FORK:
        process_fork(model, process, event);
        break;
    case EVENT_EXEC:
        process_exec(model, process, event);
        break;
    case EVENT_EXIT:
        if (process->footprint)
            process->footprint->has_ended = true;
        if (WIFSIGNALED((int)event->exit.status))
            note_death(model, process, WTERMSIG((int)event->exit.status));
        process_end(model, process, BLOCK_LEFT);
        break;
    case EVENT_DETACH:
        process_end(model, process, BLOCK_LEFT);
        break;
    case EVENT_SPAWN:
        process_thread(process, event->tid)->next_spawn_stack = event->stack;
        process_thread(process, event->tid)->next_runtime = event->spawn.module;
        break;
    case EVENT_THREAD_START:
        thread_start(process, event);
        break;
    case EVENT_THREAD_EXIT:
        thread_end(process, event->tid, event->thread_exit.thread_pointer);
        break;
    case EVENT_MAP:
        add_mapping(model, process, event);
        break;
    case EVENT_UNMAP:
        unload(space, event);
        break;
    case EVENT_MAIN_STACK:
        space->main_stack_start = event->map.start;
        space->main_stack_end = event->map.start + event->map.size;
        break;
    case EVENT_LOSS:
        heap_close(&space->heap, &model->history, BLOCK_FORGOTTEN);
        heap_close(&space->pools, &model->pool_history, BLOCK_FORGOTTEN);
        own_mappings_close(&space->own_mappings, &model->history.profile, BLOCK_FORGOTTEN);
        process->initializers.count = 0;
        break;
    case EVENT_UNSEEN_CALL:
        heap_note_unseen_call(&space->heap, &model->history, event);
        break;
    case EVENT_DAMAGE:
        if (!(event->flags & DAMAGE_WITHOUT_CRASH))
            process->damage = *event;
        break;
    case EVENT_OBJECT_TYPE:
        process->object_type = event->note.text;
        break;
    case EVENT_CRASH:
        process->crash_stack =
            process->has_crash_finding || event->flags & CRASH_IN_ALLOCATOR ? 0 : event->stack;
        process->damage = (struct event){0};
        break;
    case EVENT_INIT_BEGIN:
        begin_initializer(model, process, event);
        break;
    case EVENT_INIT_END:
        end_initializer(process, event->init.word);
        break;
    case EVENT_FORK_BEGIN:
        thread_begin_fork(process, event);
        break;
    case EVENT_FORK_END:
        thread_end_fork(process, event->tid);
        break;
    case EVENT_CUDA_CALL:
        if (!process->cuda.pid)
            process->cuda = (struct cuda_use){.pid = process->pid, .stack = event->stack};
        break;
    case EVENT_THREAD_STATE:
        add_thread_view(model, process, event);
        break;
    case EVENT_SNAPSHOT:
        process_keep_snapshot(process, event);
        process->snapshot.count = process->links.count = 0;
        break;
    case EVENT_WAIT_LINK:
        add_link(model, process, event);
        break;
    case EVENT_LABEL:
        u32_vec_add_once(&process->labels, event->note.text);
        break;
    default:
        apply_memory_event(model, process, event);
    }
}

void model_apply(struct model *model, struct process *process, const struct event *event)
{
    model->time = event->time;
    if (process && event->type <= EVENT_FREE) {
        apply_heap_event(model, process, event);
        return;
    }
    apply_session_event(model, event);
    if (process)
        apply_process_event(model, process, event);
}

void model_take(void *model, const struct event *event)
{
    model_apply(model, event->pid ? model_process(model, event->pid) : NULL, event);
}

static void restate(const struct model *model, struct event_sink sink, uint32_t pid, struct event event)
{
    event.pid = event.tid = pid;
    event.time = model->time;
    event.flags |= EVENT_RESTATED;
    sink.take(sink.context, &event);
}

void model_restate(const struct model *model, struct event_sink sink)
{
    restate(model, sink, 0,
            (struct event){.type = EVENT_SESSION,
                           .flags = model->session_flags,
                           .session.host = model->host,
                           .session.started_at = model->started_at,
                           .session.hang_timeout = model->hang_timeout});
    if (model->command)
        restate(model, sink, 0,
                (struct event){.type = EVENT_COMMAND, .command = {model->command, model->command_pid}});
    vec_each(spot, &model->blind_spots)
        if (blind_spot_is_from_event(spot))
            restate(model, sink, 0, blind_spot_to_event(spot));
    map_each(entry, &model->processes) {
        const struct process *process = entry->pointer;
        const struct space *space = process->space;
        restate(model, sink, process->pid,
                (struct event){
                    .type = EVENT_PROCESS, .process.name = process->name, .process.parent = process->parent});
        restate(model, sink, process->pid,
                (struct event){.type = EVENT_MAIN_STACK,
                               .map.start = space->main_stack_start,
                               .map.size = space->main_stack_end - space->main_stack_start});
        for (uint32_t allocator = 1; allocator < model->catalog->allocators.count; allocator++)
            if (allocator_set_has(space->heap.unseen.did_anything, allocator))
                restate(model, sink, process->pid,
                        (struct event){.type = EVENT_UNSEEN_CALL, .unseen.allocator = allocator});
        vec_each(label, &process->labels)
            restate(model, sink, process->pid, (struct event){.type = EVENT_LABEL, .note.text = *label});
        vec_each(mapping, &space->mappings)
            restate(model, sink, process->pid,
                    (struct event){.type = EVENT_MAP,
                                   .flags = mapping->is_later_part ? MAP_LATER_PART : 0,
                                   .map.start = mapping->start,
                                   .map.size = mapping->end - mapping->start,
                                   .map.bias = mapping->bias,
                                   .map.module = mapping->module,
                                   .map.allocator = mapping->allocator,
                                   .stack = mapping->load_stack});
    }
}
