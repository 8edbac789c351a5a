#include "output/page/usage_history.h"

#include "base/text.h"

static struct process_usage *find_process(const struct usage_history *history, uint32_t pid)
{
    return map_get_pointer(&history->running, pid);
}

/* Adds it if it is new. */
static struct process_usage *process_of(struct usage_history *history, uint32_t pid)
{
    struct process_usage *process = find_process(history, pid);
    if (process)
        return process;
    struct recording_usage *recording = history->open;
    process = must_alloc(sizeof(*process));
    process->pid = pid;
    process->track = usage_track_new(recording->total->step, recording->duration);
    map_put(&history->running, pid)->pointer = process;
    recording->process_count++;
    return process;
}

static void process_free(struct process_usage *process)
{
    usage_track_free(process->track);
    free(process);
}

static void advance(struct recording_usage *recording, struct process_usage *process)
{
    usage_track_advance(recording->total, recording->duration);
    usage_track_advance(process->track, recording->duration);
}

static void apply(struct recording_usage *recording, struct process_usage *process,
                  const struct usage_change *change)
{
    advance(recording, process);
    usage_track_change(recording->total, change);
    usage_track_change(process->track, change);
}

static void measure(struct recording_usage *recording, struct process_usage *process)
{
    usage_track_measure(recording->total);
    usage_track_measure(process->track);
}

/* The growth of all stacks of a process comes in one batch, which can move bytes from one stack to another.
 * Halfway through, those count twice. */
static void end_growth_batch(struct usage_history *history)
{
    struct process_usage *process = find_process(history, history->growing_pid);
    if (process)
        measure(history->open, process);
    history->growing_pid = 0;
}

static void set_resident(struct recording_usage *recording, struct process_usage *process, uint64_t bytes)
{
    advance(recording, process);
    usage_track_set_resident(recording->total, recording->total->resident - process->track->resident + bytes);
    usage_track_set_resident(process->track, bytes);
}

/* Until its exec, a child of vfork allocates in its parent's memory. */
static uint32_t owner_of_memory(const struct model *model, uint32_t pid)
{
    const struct process *process = model_find_process(model, pid);
    bool shares_memory = process && process->space && process->space->references > 1;
    const struct process *parent = shares_memory ? model_find_process(model, process->parent) : NULL;
    return parent && parent->space == process->space ? parent->pid : pid;
}

static struct usage_change usage_change_of(const struct profile_change *change)
{
    struct usage_change usage = {.stack = change->stack};
    bool is_removal = change->kind == PROFILE_REMOVED;
    uint64_t sign = is_removal ? UINT64_MAX : 1;
    usage.amounts[USAGE_LIVE] = sign * change->size;
    if (change->kind == PROFILE_ADDED || change->end == BLOCK_NEVER_WAS) {
        usage.amounts[USAGE_BYTES_ALLOCATED] = sign * change->size;
        usage.amounts[USAGE_ALLOCATIONS] = sign;
    } else if (change->end == BLOCK_FREED_SOON) {
        usage.amounts[USAGE_SHORT_LIVED] = -sign;
    }
    return usage;
}

/* When the tracing of the heap begins or ends, the model removes blocks of all processes at once, and does
 * not say whose each was. But it removes all that a stack has, so any process may give up the bytes. */
static void remove_from_any_process(struct usage_history *history, struct profile_change change)
{
    bool is_counted = false;
    map_each(entry, &history->running) {
        struct process_usage *process = entry->pointer;
        struct profile_change part = change;
        part.size = MIN(change.size, usage_track_live_bytes(process->track, change.stack));
        if (process->has_ended || !part.size)
            continue;
        struct usage_change usage = usage_change_of(&part);
        if (is_counted)
            usage.amounts[USAGE_ALLOCATIONS] = 0;
        is_counted = true;
        apply(history->open, process, &usage);
        change.size -= part.size;
    }
}

/* The track keeps its live bytes. What becomes of those in the total is up to leave_total(). */
static void note_left_block(struct usage_history *history, uint32_t pid, const struct profile_change *change)
{
    struct process_usage *process = find_process(history, pid);
    bool is_left =
        change->end == BLOCK_LEFT || change->end == BLOCK_LEFT_SCANNED || change->end == BLOCK_LEFT_MAPPED;
    if (process && is_left)
        apply(history->open, process,
              &(struct usage_change){.stack = change->stack, .amounts[USAGE_LEFT] = change->size});
}

static void on_change(void *context, const struct profile_change *change)
{
    struct usage_history *history = context;
    const struct event *event = history->analysis->event;
    /* A fork changes the profile only to forget an earlier process with the child's pid. */
    if (!history->open || !event || event->type == EVENT_FORK)
        return;
    if (event->type == EVENT_EXIT || event->type == EVENT_DETACH) {
        note_left_block(history, event->pid, change);
    } else if (event->type == EVENT_HEAP_TRACING) {
        remove_from_any_process(history, *change);
    } else if (event->pid) {
        struct usage_change usage = usage_change_of(change);
        uint32_t pid = owner_of_memory(history->analysis->model, event->pid);
        struct process_usage *process = process_of(history, pid);
        if (history->growing_pid && history->growing_pid != pid)
            end_growth_batch(history);
        apply(history->open, process, &usage);
        if (event->type == EVENT_GROWTH)
            history->growing_pid = pid;
        else
            measure(history->open, process);
    }
}

struct usage_history *usage_history_new(const struct analysis *analysis)
{
    struct usage_history *history = must_alloc(sizeof(*history));
    history->analysis = analysis;
    analysis->model->history.profile.listener = (struct profile_listener){on_change, history};
    return history;
}

void usage_history_free(struct usage_history *history)
{
    usage_history_finish(history);
    history->analysis->model->history.profile.listener = (struct profile_listener){0};
    vec_each(recording, &history->recordings) {
        vec_each(process, &recording->processes)
            process_free(*process);
        vec_free(&recording->processes);
        usage_track_free(recording->total);
    }
    vec_free(&history->recordings);
    vec_free(&history->ended);
    free(history);
}

static void leave_total(struct recording_usage *recording, struct process_usage *process)
{
    if (process->has_left_total)
        return;
    process->has_left_total = true;
    vec_each(cell, &process->track->cells) {
        struct usage_change gone = {.stack = cell->change.stack, .amounts[USAGE_LIVE] = -cell->live};
        if (cell->live)
            usage_track_change(recording->total, &gone);
    }
    usage_track_set_resident(recording->total, recording->total->resident - process->track->resident);
}

static int largest_first(const void *left, const void *right)
{
    const struct process_usage *a = *(struct process_usage *const *)left,
                               *b = *(struct process_usage *const *)right;
    if (a->track->peak_live != b->track->peak_live)
        return COMPARE(b->track->peak_live, a->track->peak_live);
    if (a->track->peak_resident != b->track->peak_resident)
        return COMPARE(b->track->peak_resident, a->track->peak_resident);
    return COMPARE(a->pid, b->pid);
}

/* Takes the process, and frees the smallest if there are too many. */
static void keep_if_large(struct recording_usage *recording, struct process_usage *process)
{
    vec_push(&recording->processes, process);
    vec_sort(&recording->processes, largest_first);
    if (recording->processes.count > PROCESSES_KEPT)
        process_free(recording->processes.items[--recording->processes.count]);
}

/* It stays in `running` for now, because the model is yet to say what it has left. */
static void end_process(struct usage_history *history, struct process_usage *process)
{
    if (process->has_ended)
        return;
    process->has_ended = true;
    advance(history->open, process);
    vec_push(&history->ended, process->pid);
}

static void retire_ended_processes(struct usage_history *history)
{
    vec_each(pid, &history->ended) {
        struct process_usage *process = find_process(history, *pid);
        map_remove(&history->running, *pid);
        leave_total(history->open, process);
        keep_if_large(history->open, process);
    }
    history->ended.count = 0;
}

void usage_history_finish(struct usage_history *history)
{
    struct recording_usage *recording = history->open;
    if (!recording)
        return;
    end_growth_batch(history);
    recording->is_of_growth = model_profile_is_of_growth(history->analysis->model);
    map_each(entry, &history->running) {
        end_process(history, entry->pointer);
        keep_if_large(recording, entry->pointer);
    }
    map_free(&history->running);
    history->ended.count = 0;
    uint64_t step = recording->total->step;
    vec_each(process, &recording->processes)
        step = MAX(step, (*process)->track->step);
    usage_track_finish(recording->total, step);
    vec_each(process, &recording->processes)
        usage_track_finish((*process)->track, step);
    history->open = NULL;
}

static void open_recording(struct usage_history *history, const struct event *event)
{
    usage_history_finish(history);
    vec_push(&history->recordings,
             (struct recording_usage){.host = event->session.host,
                                      .started_at = event->session.started_at,
                                      .start = event->time,
                                      .has_exit_codes = !(event->flags & SESSION_WITHOUT_PROBES),
                                      .total = usage_track_new(TICK, 0)});
    history->open = &history->recordings.items[history->recordings.count - 1];
}

static void take_fork(struct usage_history *history, const struct process_usage *parent, uint32_t pid)
{
    if (!pid || pid == parent->pid)
        return; /* only a damaged recording says so */
    /* If the pid is still known, the exit of its previous process was lost. */
    if (find_process(history, pid)) {
        end_process(history, find_process(history, pid));
        retire_ended_processes(history);
    }
    struct process_usage *child = process_of(history, pid);
    child->name = parent->name;
    child->rank = parent->rank;
}

static void take_exit(struct usage_history *history, struct process_usage *process, const struct event *event)
{
    struct recording_usage *recording = history->open;
    process->ending = (struct ending){.has_exited = true, .status = (int)event->exit.status};
    if (process->pid == recording->pid && !recording->ending.has_exited)
        recording->ending = process->ending;
    end_process(history, process);
    bool do_others_run = history->running.count > history->ended.count;
    if (do_others_run)
        leave_total(recording, process);
}

static void take_process_event(struct usage_history *history, const struct event *event)
{
    struct recording_usage *recording = history->open;
    if (event->type != EVENT_EXIT && event->type != EVENT_DETACH)
        retire_ended_processes(history);
    struct process_usage *process = process_of(history, event->pid);
    switch (event->type) {
    case EVENT_PROCESS:
        process->name = event->process.name;
        /* Some recordings have no command, and then the name of the first process stands in. */
        if (!recording->pid) {
            recording->command = event->process.name;
            recording->pid = event->pid;
        }
        break;
    case EVENT_EXEC:
        process->name = event->process.name;
        set_resident(recording, process, 0);
        break;
    case EVENT_SCRIPT:
        process->name = event->note.text;
        break;
    case EVENT_LABEL:
        if (text_starts_with(catalog_text(history->analysis->catalog, event->note.text), "rank="))
            process->rank = event->note.text;
        break;
    case EVENT_FORK:
        take_fork(history, process, event->fork.child);
        break;
    case EVENT_RESIDENT:
        set_resident(recording, process, event->figure.bytes);
        break;
    case EVENT_EXIT:
        take_exit(history, process, event);
        break;
    case EVENT_DETACH:
        end_process(history, process);
        break;
    default:
        break;
    }
}

void usage_history_take(struct usage_history *history, const struct event *event)
{
    if (event->type == EVENT_SESSION)
        open_recording(history, event);
    struct recording_usage *recording = history->open;
    if (!recording)
        return;
    uint64_t time = MAX(event->time, recording->start) - recording->start;
    if (history->growing_pid && (event->type != EVENT_GROWTH || time != recording->duration))
        end_growth_batch(history);
    recording->duration = MAX(recording->duration, time);
    if (event->type == EVENT_COMMAND) {
        recording->command = event->command.text;
        recording->pid = event->command.pid;
    } else if (event->pid) {
        take_process_event(history, event);
    }
}
