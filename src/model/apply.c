#include "model/apply.h"

#include <sys/wait.h>

#include "model/apply_cluster.h"
#include "model/apply_devices.h"
#include "model/apply_memory.h"
#include "model/forks.h"
#include "model/initializers.h"
#include "model/locals.h"
#include "model/mappings.h"
#include "model/snapshots.h"

#define MAX_KILLED 100000
#define MAX_CLUES 16

/* Does the bookkeeping that any allocator call needs, whatever its block. Returns whether a call that we saw
 * only half of may have run beside it. */
static bool note_heap_call(struct process *process, const struct event *event)
{
    if (process->forks_under_way)
        forks_note_heap_call(process, event);
    if (!process_may_be_in_unseen_call(process, event->time))
        return false;
    thread_leave_unseen_call(process, event->tid);
    return true;
}

/* Whether a free belongs in the ledger. One that cannot have freed a block would leave a false one there. */
static bool is_free_of_block(const struct heap *heap, const struct event *event)
{
    if (event->flags & FREE_FOREIGN_OK) {
        const struct block *block = ledger_find(&heap->ledger, event->heap.address);
        return block && block->allocator == event->heap.allocator;
    }
    if (event->flags & (FREE_UNMAPPED | FREE_ON_STACK))
        return ledger_find(&heap->ledger, event->heap.address) != NULL;
    return true;
}

static void apply_heap_event(struct model *model, struct process *process, const struct event *event)
{
    struct heap *heap = &process->space->heap;
    bool is_unsure = note_heap_call(process, event);
    model->events++;
    model->allocator_used[event->heap.allocator] = true;
    if (event->type == EVENT_ALLOC)
        heap_allocate(heap, &model->history, event, is_unsure);
    else if (is_free_of_block(heap, event))
        heap_release(heap, &model->history, event, is_unsure);
}

static void note_death_by_signal(struct model *model, const struct process *process, uint32_t signal)
{
    if (model->killed.count < MAX_KILLED)
        vec_push(&model->killed, (struct killed_process){.pid = process->pid,
                                                         .name = process->name,
                                                         .signal = signal,
                                                         .stack = process->crash_stack});
    struct process *parent = model_find_process(model, process->parent);
    if (parent && !signal_asks_to_end(signal))
        parent->lost_child = (struct lost_child){
            .pid = process->pid, .name = process->name, .signal = signal, .time = model->time};
}

static void apply_exit(struct model *model, struct process *process, const struct event *event)
{
    int status = (int)event->exit.status;
    if (process->footprint) {
        process->footprint->has_ended = true;
        process->footprint->end_time = model->time;
    }
    if (WIFSIGNALED(status))
        note_death_by_signal(model, process, WTERMSIG(status));
    process_end(model, process, BLOCK_LEFT);
}

static void apply_spawn(struct process *process, const struct event *event)
{
    struct thread *creator = process_thread(process, event->tid);
    creator->next_spawn_stack = event->stack;
    creator->next_runtime = event->spawn.module;
}

/* A lost event may have ended any block, mapping or initializer, so none of them can be trusted any more. */
static void apply_loss(struct model *model, struct process *process)
{
    struct space *space = process->space;
    heap_close(model->catalog, &space->heap, &model->history, BLOCK_FORGOTTEN);
    heap_close(model->catalog, &space->pools, &model->pool_history, BLOCK_FORGOTTEN);
    own_mappings_close(&space->own_mappings, &model->history.profile, BLOCK_FORGOTTEN);
    vec_each(device, &process->devices)
        device_note_loss(*device);
    process->initializers.count = 0;
    space->is_seen_from_start = false;
}

static void apply_crash(struct process *process, const struct event *event)
{
    bool is_told_by_finding = process->has_crash_finding || event->flags & CRASH_IN_ALLOCATOR;
    process->crash_stack = is_told_by_finding ? 0 : event->stack;
    process->damage = (struct event){0};
    process->clues.count = 0;
    process->abort = (struct abort_account){0};
}

/* Once frees go unseen, no block on record can be trusted any more. */
static void apply_heap_tracing(struct model *model, const struct event *event)
{
    if (event->flags & HEAP_TRACING_BEGINS) {
        model->session_flags &= (uint16_t)~SESSION_WITHOUT_HEAP;
        model_forget_growth(model);
        return;
    }
    model->session_flags |= SESSION_WITHOUT_HEAP;
    map_each(entry, &model->processes) {
        struct space *space = ((struct process *)entry->pointer)->space;
        heap_close(model->catalog, &space->heap, &model->history, BLOCK_FORGOTTEN);
        space->is_exec_seen = false;
        space->is_seen_from_start = false;
    }
}

/* Applies what concerns the whole model. An EVENT_LOSS may concern a process too. */
static void apply_session_event(struct model *model, const struct event *event)
{
    switch (event->type) {
    case EVENT_SESSION:
        model->host = event->session.host;
        model->session_flags = event->flags;
        model->started_at = event->session.started_at;
        model->hang_timeout = event->session.hang_timeout;
        model->command = 0;
        model->command_pid = 0;
        break;
    case EVENT_COMMAND:
        model->command = event->command.text;
        model->command_pid = event->command.pid;
        break;
    case EVENT_HEAP_TRACING:
        apply_heap_tracing(model, event);
        break;
    case EVENT_FAMILY:
        if (event->flags & FAMILY_TO_SHOW)
            cluster_keep_waits(model);
        map_each(entry, &model->processes) {
            struct process *process = entry->pointer;
            family_snapshot_clear(&process->family_snapshot);
            task_list_clear(&process->tasks);
            locals_clear(&process->locals);
        }
        break;
    case EVENT_LOSS:
        model->lost += event->loss.count;
        break;
    case EVENT_BLIND_SPOT:
        blind_spots_add(&model->blind_spots, blind_spot_of_event(event));
        break;
    default:
        break;
    }
}

static void apply_process_event(struct model *model, struct process *process, const struct event *event)
{
    struct space *space = process->space;
    switch (event->type) {
    case EVENT_FREE_UNDONE:
        note_heap_call(process, event);
        heap_undo_release(&space->heap, &model->history, event->heap.address);
        break;
    case EVENT_ALLOC_UNDONE:
        if (model->events > 0)
            model->events--;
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
        apply_exit(model, process, event);
        break;
    case EVENT_DETACH:
        process_end(model, process, BLOCK_LEFT);
        break;
    case EVENT_SPAWN:
        apply_spawn(process, event);
        break;
    case EVENT_THREAD_START:
        thread_start(process, event);
        break;
    case EVENT_THREAD_EXIT:
        thread_end(process, event);
        break;
    case EVENT_MAP:
        mapping_load(model->catalog, process, event);
        break;
    case EVENT_UNMAP:
        mapping_unload(space, event);
        break;
    case EVENT_MAIN_STACK:
        space->main_stack_start = event->map.start;
        space->main_stack_end = event->map.start + event->map.size;
        break;
    case EVENT_LOSS:
        apply_loss(model, process);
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
    case EVENT_ABORT:
    case EVENT_EXCEPTION_TYPE:
    case EVENT_OPENMP_COPY:
        abort_account_take(&process->abort, event);
        break;
    case EVENT_RELATED_THREAD:
    case EVENT_SYMBOL_CLASH:
    case EVENT_WRAPPED_INDEX:
    case EVENT_BAD_INSTRUCTION:
        if (process->clues.count < MAX_CLUES)
            vec_push(&process->clues, *event);
        break;
    case EVENT_CRASH:
        apply_crash(process, event);
        break;
    case EVENT_INIT_BEGIN:
        initializer_begin(model->catalog, process, event);
        break;
    case EVENT_INIT_END:
        initializer_end(process, event->init.word);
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
        if (event->flags & CUDA_FOUND_NO_DEVICE)
            process->cuda.has_no_device = true;
        break;
    case EVENT_DEVICE_ALLOC:
    case EVENT_DEVICE_FREE:
    case EVENT_DEVICE_TOTALS:
        apply_device_event(model, process, event);
        break;
    case EVENT_DEVICE_HOLDER:
        process->refusal.holder = event->note.text;
        break;
    case EVENT_THREAD_STATE:
        snapshot_add_thread(model->catalog, process, event);
        break;
    case EVENT_SNAPSHOT:
        snapshot_close(process, event);
        break;
    case EVENT_THREAD_DETAIL:
        snapshot_add_detail(process, event);
        break;
    case EVENT_WAIT_LINK:
        snapshot_add_link(process, event);
        break;
    case EVENT_TASK:
    case EVENT_TASK_LINK:
        task_list_apply(&process->tasks, event);
        break;
    case EVENT_TASK_LIST:
        if (!(event->flags & TASKS_TO_SHOW))
            task_list_clear(&process->tasks);
        break;
    case EVENT_LOCAL:
        locals_add(&process->locals, event);
        break;
    case EVENT_SCRIPT:
        process->script = event->note.text;
        break;
    case EVENT_RANK:
    case EVENT_RANK_WORKER:
    case EVENT_CONNECTION:
        cluster_apply(model, process, event);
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
    /* Nearly all events are of these two types. */
    if (process && (event->type == EVENT_ALLOC || event->type == EVENT_FREE)) {
        apply_heap_event(model, process, event);
        return;
    }
    apply_session_event(model, event);
    if (process)
        apply_process_event(model, process, event);
}

void model_take(void *model, const struct event *event)
{
    struct process *process = event->pid ? model_process(model, event->pid) : NULL;
    model_apply(model, process, event);
}
