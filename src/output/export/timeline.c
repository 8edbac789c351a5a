#include "output/export/timeline.h"

#include <assert.h>

#include "base/text.h"
#include "model/origin.h"
#include "output/words/finding_words.h"

#define COUNTER_INTERVAL MILLISECOND
#define STACK_LINES 64
#define MARKS_PER_FINDING 100
/* No initializer has this address. */
#define FORK_KEY UINT64_MAX

const char *const timeline_counter_names[TIMELINE_COUNTERS] = {
    [COUNTER_HEAP] = "heap", [COUNTER_RESIDENT] = "resident"};

struct slice {
    uint64_t key; /* by which its end finds it: the initializer's word, or FORK_KEY */
    uint64_t start, end;
    uint32_t stack;
    const char *kind;
    bool is_open;
};

struct track {
    uint32_t pid, tid;
    uint32_t name;            /* if it is not its process's */
    VEC(struct slice) slices; /* in the order of their starts; they wait here until the first has ended */
};

/* A process, and the state of its heap counter. */
struct timeline_process {
    uint32_t name;
    uint64_t shown_at, shown; /* the latest point */
    uint64_t highest;         /* since then */
};

struct timeline {
    const struct timeline_format *format;
    FILE *out;
    const struct analysis *analysis;
    struct map processes; /* by pid */
    struct map tracks;    /* by pid and tid */
    struct device_counters devices;
    uint32_t latest_pid; /* whose heap the previous event changed */
    uint64_t flows;      /* so far */
    uint64_t last_edge;  /* the latest start or end of a slice */
};

void *timeline_begin(const struct timeline_format *format, FILE *out, const struct analysis *analysis)
{
    struct timeline *timeline = must_alloc(sizeof(*timeline));
    *timeline = (struct timeline){.format = format,
                                  .out = out,
                                  .analysis = analysis,
                                  .devices = {.put = format->device_size, .out = out}};
    return timeline;
}

/* From malloc, or NULL for an empty stack. */
static char *stack_text(struct catalog *catalog, uint32_t stack)
{
    char *text = NULL;
    stack_lines lines = stack_expand(catalog, stack);
    for (size_t i = 0; i < MIN(lines.count, STACK_LINES); i++) {
        const struct stack_line *line = &lines.items[i];
        text_append(&text, "%s%s", i ? " < " : "", line->function);
        if (*line->file)
            text_append(&text, " (%s:%u)", text_basename(line->file), line->line);
    }
    vec_free(&lines);
    return text;
}

/* Tells the format of a process that is new. */
static struct timeline_process *process_of(struct timeline *timeline, uint32_t pid)
{
    struct map_entry *entry = map_put(&timeline->processes, pid);
    if (!entry->pointer) {
        const struct process *in_model = model_find_process(timeline->analysis->model, pid);
        struct timeline_process *process = must_alloc(sizeof(*process));
        process->name = in_model ? in_model->name : 0;
        entry->pointer = process;
        timeline->format->process(timeline->out, pid,
                                  catalog_text(timeline->analysis->catalog, process->name));
    }
    return entry->pointer;
}

static void rename_process(struct timeline *timeline, uint32_t pid, uint32_t name)
{
    process_of(timeline, pid)->name = name;
    timeline->format->process(timeline->out, pid, catalog_text(timeline->analysis->catalog, name));
}

/* Tells the format of a thread that is new. */
static struct track *track_of(struct timeline *timeline, uint32_t pid, uint32_t tid)
{
    struct map_entry *entry = map_put(&timeline->tracks, ((uint64_t)pid << 32) | tid);
    if (!entry->pointer) {
        process_of(timeline, pid);
        struct track *track = must_alloc(sizeof(*track));
        *track = (struct track){.pid = pid, .tid = tid};
        entry->pointer = track;
        timeline->format->thread(timeline->out, pid, tid, NULL);
    }
    return entry->pointer;
}

/* The time to give the start or end of a slice. Viewers sort by time, and many events share one tick. A
 * nanosecond between edges keeps them in order, and so keeps the slices nested. */
static uint64_t next_edge(struct timeline *timeline, uint64_t time)
{
    timeline->last_edge = MAX(time, timeline->last_edge + 1);
    return timeline->last_edge;
}

static void put_slice(struct timeline *timeline, const struct track *track, const struct slice *slice)
{
    assert(!slice->is_open);
    struct catalog *catalog = timeline->analysis->catalog;
    char *name = must_format("%s in %s", slice->kind, stack_culprit(catalog, slice->stack));
    char *stack = stack_text(catalog, slice->stack);
    struct timeline_mark start = {
        .pid = track->pid, .tid = track->tid, .time = slice->start, .name = name, .stack = stack};
    timeline->format->slice(timeline->out, &start, slice->end);
    free(name);
    free(stack);
}

/* Ends the slice at index `first`, and before it those inside it that are still open, as after an exception.
 * Once the outermost has ended, all are written. */
static void close_slices(struct timeline *timeline, struct track *track, size_t first, uint64_t time)
{
    for (size_t left = track->slices.count; left > first; left--) {
        struct slice *slice = &track->slices.items[left - 1];
        if (slice->is_open)
            slice->end = next_edge(timeline, time);
        slice->is_open = false;
    }
    if (first > 0)
        return;
    vec_each(slice, &track->slices)
        put_slice(timeline, track, slice);
    vec_free(&track->slices);
}

/* Does nothing if no such slice is open. */
static void end_slice(struct timeline *timeline, struct track *track, uint64_t key, uint64_t time)
{
    for (size_t left = track->slices.count; left > 0; left--) {
        const struct slice *slice = &track->slices.items[left - 1];
        if (slice->is_open && slice->key == key) {
            close_slices(timeline, track, left - 1, time);
            return;
        }
    }
}

static void begin_slice(struct timeline *timeline, struct track *track, const struct event *event,
                        uint64_t key, const char *kind)
{
    /* We may have missed the end of an earlier one. */
    end_slice(timeline, track, key, event->time);
    struct slice slice = {.key = key,
                          .start = next_edge(timeline, event->time),
                          .stack = event->stack,
                          .kind = kind,
                          .is_open = true};
    vec_push(&track->slices, slice);
}

/* The heap counter gets at most one point in each interval. That is the highest value since the point before,
 * so that no peak is missed. When the heap is about to go (`is_last`), its final size gets a point too. */
static void sample_heap(struct timeline *timeline, uint32_t pid, uint64_t time, bool is_last)
{
    const struct process *in_model = model_find_process(timeline->analysis->model, pid);
    if (!in_model)
        return;
    struct timeline_process *process = process_of(timeline, pid);
    uint64_t bytes = space_live_bytes(in_model->space);
    process->highest = MAX(process->highest, bytes);
    if (!is_last && time < process->shown_at + COUNTER_INTERVAL)
        return;
    if (process->highest != process->shown)
        timeline->format->size(timeline->out, pid, COUNTER_HEAP, time, process->highest);
    process->shown = process->highest;
    if (is_last && bytes != process->shown) {
        timeline->format->size(timeline->out, pid, COUNTER_HEAP, time + 1, bytes);
        process->shown = bytes;
    }
    process->shown_at = time;
    process->highest = 0;
}

static bool changes_heap(const struct event *event)
{
    switch (event->type) {
    case EVENT_ALLOC:
    case EVENT_FREE:
    case EVENT_MMAP:
    case EVENT_MUNMAP:
        return true;
    default:
        return false;
    }
}

void timeline_take(void *state, const struct event *event)
{
    static const char *const kinds[INIT_KINDS] = {"once", "static local", "dlopen"};
    struct timeline *timeline = state;
    device_counters_take(&timeline->devices, timeline->analysis->model, event);
    /* The model applies an event after we have seen it, so its effect shows only at the next one. */
    if (timeline->latest_pid)
        sample_heap(timeline, timeline->latest_pid, timeline->analysis->model->time, /*is_last=*/false);
    timeline->latest_pid = changes_heap(event) ? event->pid : 0;
    if (!event->pid)
        return;
    if (event->type == EVENT_EXIT || event->type == EVENT_DETACH || event->type == EVENT_EXEC)
        sample_heap(timeline, event->pid, event->time, /*is_last=*/true);
    struct track *track = track_of(timeline, event->pid, event->tid);
    switch (event->type) {
    case EVENT_THREAD_NAME:
        track->name = event->note.text;
        break;
    case EVENT_PROCESS:
    case EVENT_EXEC:
        rename_process(timeline, event->pid, event->process.name);
        break;
    case EVENT_RESIDENT:
        timeline->format->size(timeline->out, event->pid, COUNTER_RESIDENT, event->time, event->figure.bytes);
        break;
    case EVENT_INIT_BEGIN:
        begin_slice(timeline, track, event, event->init.word, kinds[event->init.kind]);
        break;
    case EVENT_FORK_BEGIN:
        begin_slice(timeline, track, event, FORK_KEY, "fork");
        break;
    case EVENT_INIT_END:
        end_slice(timeline, track, event->init.word, event->time);
        break;
    case EVENT_FORK_END:
        end_slice(timeline, track, FORK_KEY, event->time);
        break;
    case EVENT_THREAD_EXIT:
    case EVENT_EXIT:
        close_slices(timeline, track, 0, event->time);
        break;
    default:
        break;
    }
}

static void put_instant(struct timeline *timeline, struct timeline_mark mark, uint32_t stack)
{
    char *text = stack_text(timeline->analysis->catalog, stack);
    mark.stack = text;
    track_of(timeline, mark.pid, mark.tid);
    timeline->format->instant(timeline->out, &mark);
    free(text);
}

/* The stacks of a finding that tell the history of its block, in the order of time. Several may share one
 * tick, so each is moved on by a microsecond for each one before it, and the finding itself comes after them
 * all. */
static const struct {
    enum stack_role role;
    const char *name;
} block_history[] = {{STACK_EARLIER_ALLOC, "alloc"},
                     {STACK_EARLIER_FREE, "free"},
                     {STACK_ALLOC, "alloc"},
                     {STACK_FREE, "free"}};

/* Returns the flow that joins the instants, or 0 if there are none. */
static uint64_t put_block_history(struct timeline *timeline, const struct finding *finding, uint32_t pid)
{
    uint64_t flow = 0;
    for (size_t i = 0; i < COUNT_OF(block_history); i++) {
        const struct finding_stack *step = &finding->stacks[block_history[i].role];
        if (!step->tid)
            continue;
        bool is_first = !flow;
        if (is_first)
            flow = ++timeline->flows;
        struct timeline_mark mark = {.pid = pid,
                                     .tid = step->tid,
                                     .time = step->time + i * MICROSECOND,
                                     .name = block_history[i].name,
                                     .flow = flow,
                                     .starts_flow = is_first};
        put_instant(timeline, mark, step->stack);
    }
    return flow;
}

void timeline_occurred(void *state, const struct finding *finding, const struct event *event)
{
    struct timeline *timeline = state;
    if (finding->count > MARKS_PER_FINDING || !event->pid)
        return;
    struct timeline_mark mark = {.pid = event->pid,
                                 .tid = event->tid,
                                 .time = event->time + COUNT_OF(block_history) * MICROSECOND,
                                 .name = finding_kinds[finding->kind].name,
                                 .ends_flow = true};
    /* A finding has the details of its first occurrence only. */
    if (finding->count == 1) {
        mark.tid = finding->tid;
        mark.flow = put_block_history(timeline, finding, event->pid);
    }
    /* This one is reported only once its outcome is known. */
    if (finding->kind == FINDING_DEVICE_OUT_OF_MEMORY) {
        const struct event *request =
            &model_find_process(timeline->analysis->model, event->pid)->refusal.request;
        mark.tid = request->tid;
        mark.time = request->time;
    }
    struct finding_words words = finding_words_of(timeline->analysis->catalog, finding);
    mark.message = words.message;
    put_instant(timeline, mark, finding->stacks[STACK_MAIN].stack);
    finding_words_free(&words);
}

void timeline_end(void *state, FILE *out, const struct analysis *analysis)
{
    struct timeline *timeline = state;
    (void)out;
    device_counters_finish(&timeline->devices, analysis->model);
    map_each(entry, &timeline->tracks) {
        struct track *track = entry->pointer;
        close_slices(timeline, track, 0, analysis->model->time);
        uint32_t name = track->name ? track->name : process_of(timeline, track->pid)->name;
        timeline->format->thread(timeline->out, track->pid, track->tid,
                                 catalog_text(analysis->catalog, name));
    }
    map_free_with_values(&timeline->tracks);
    map_free_with_values(&timeline->processes);
    free(timeline);
}
