#include "output/timeline.h"

#include "base/text.h"
#include "model/origin.h"
#include "output/words/finding_words.h"

#define COUNTER_INTERVAL MILLISECOND
#define STACK_LINES 64
#define MARKS_A_FINDING 100
#define FORK_WORD UINT64_MAX

const char *const timeline_counter_names[TIMELINE_COUNTERS] = {"heap", "resident"};

struct slice {
    uint64_t word;
    uint64_t start, end;
    uint32_t stack;
    const char *kind;
    bool is_open;
};

/* Slices wait here until the outermost has ended. */
struct track {
    uint32_t pid, tid;
    uint32_t name; /* if it is not its process's */
    VEC(struct slice) slices;
};

struct counter {
    uint64_t shown_at, shown, highest;
    uint32_t name; /* of its process */
};

struct timeline {
    const struct timeline_format *format;
    FILE *out;
    const struct analysis *analysis;
    struct map counters; /* by pid */
    struct map tracks;   /* by pid and tid */
    uint32_t latest_pid; /* whose heap the previous event changed */
    uint64_t flows;
    uint64_t last_edge;
};

void *timeline_begin(const struct timeline_format *format, FILE *out, const struct analysis *analysis)
{
    struct timeline *timeline = must_alloc(sizeof(*timeline));
    *timeline = (struct timeline){.format = format, .out = out, .analysis = analysis};
    return timeline;
}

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

static struct counter *counter_of(struct timeline *timeline, uint32_t pid)
{
    struct map_entry *entry = map_put(&timeline->counters, pid);
    if (!entry->pointer) {
        const struct process *process = model_find_process(timeline->analysis->model, pid);
        entry->pointer = must_alloc(sizeof(struct counter));
        ((struct counter *)entry->pointer)->name = process ? process->name : 0;
        timeline->format->process(timeline->out, pid,
                                  process ? catalog_text(timeline->analysis->catalog, process->name) : "");
    }
    return entry->pointer;
}

/* Viewers sort by time. A nanosecond between edges in one tick keeps them in order, and nested. */
static uint64_t next_edge(struct timeline *timeline, uint64_t time)
{
    return timeline->last_edge = MAX(time, timeline->last_edge + 1);
}

/* Ends what is still open from `first` on, and writes the slices once none is open. */
static void close_slices(struct timeline *timeline, struct track *track, size_t first, uint64_t time)
{
    struct catalog *catalog = timeline->analysis->catalog;
    for (size_t i = track->slices.count; i-- > first;) {
        struct slice *slice = &track->slices.items[i];
        slice->end = slice->is_open ? next_edge(timeline, time) : slice->end;
        slice->is_open = false;
    }
    if (first)
        return;
    vec_each(slice, &track->slices) {
        char *name = must_format("%s in %s", slice->kind, stack_culprit(catalog, slice->stack)),
             *stack = stack_text(catalog, slice->stack);
        timeline->format->slice(
            timeline->out,
            &(struct timeline_mark){track->pid, track->tid, slice->start, name, .stack = stack}, slice->end);
        free(name);
        free(stack);
    }
    vec_free(&track->slices);
}

static struct track *track_of(struct timeline *timeline, uint32_t pid, uint32_t tid)
{
    struct map_entry *entry = map_put(&timeline->tracks, (uint64_t)pid << 32 | tid);
    if (!entry->pointer) {
        counter_of(timeline, pid);
        entry->pointer = must_alloc(sizeof(struct track));
        *(struct track *)entry->pointer = (struct track){.pid = pid, .tid = tid};
        timeline->format->thread(timeline->out, pid, tid, NULL);
    }
    return entry->pointer;
}

static void end_slice(struct timeline *timeline, struct track *track, uint64_t word, uint64_t time)
{
    for (size_t i = track->slices.count; i--;) {
        if (track->slices.items[i].is_open && track->slices.items[i].word == word) {
            close_slices(timeline, track, i, time);
            return;
        }
    }
}

static void begin_slice(struct timeline *timeline, struct track *track, const struct event *event,
                        uint64_t word, const char *kind)
{
    end_slice(timeline, track, word, event->time);
    vec_push(&track->slices,
             (struct slice){word, next_edge(timeline, event->time), 0, event->stack, kind, true});
}

/* Each point is the highest value since the one before, so that no peak falls between two. */
static void sample_heap(struct timeline *timeline, uint32_t pid, uint64_t time, bool is_last)
{
    const struct process *process = model_find_process(timeline->analysis->model, pid);
    if (!process)
        return;
    struct counter *counter = counter_of(timeline, pid);
    uint64_t bytes = space_live_bytes(process->space);
    counter->highest = MAX(counter->highest, bytes);
    if (!is_last && time < counter->shown_at + COUNTER_INTERVAL)
        return;
    if (counter->highest != counter->shown)
        timeline->format->size(timeline->out, pid, COUNTER_HEAP, time, counter->highest);
    if (bytes != counter->highest && is_last)
        timeline->format->size(timeline->out, pid, COUNTER_HEAP, time + 1, bytes);
    *counter = (struct counter){time, is_last ? bytes : counter->highest, 0, counter->name};
}

void timeline_take(void *state, const struct event *event)
{
    static const char *const kinds[INIT_KINDS] = {"once", "static local", "dlopen"};
    struct timeline *timeline = state;
    if (timeline->latest_pid)
        sample_heap(timeline, timeline->latest_pid, timeline->analysis->model->time, false);
    timeline->latest_pid =
        event->type <= EVENT_FREE || event->type == EVENT_MMAP || event->type == EVENT_MUNMAP ? event->pid
                                                                                              : 0;
    if (!event->pid)
        return;
    if (event->type == EVENT_EXIT || event->type == EVENT_DETACH || event->type == EVENT_EXEC)
        sample_heap(timeline, event->pid, event->time, true);
    struct track *track = track_of(timeline, event->pid, event->tid);
    switch (event->type) {
    case EVENT_THREAD_NAME:
        track->name = event->note.text;
        break;
    case EVENT_PROCESS:
    case EVENT_EXEC:
        counter_of(timeline, event->pid)->name = event->process.name;
        timeline->format->process(timeline->out, event->pid,
                                  catalog_text(timeline->analysis->catalog, event->process.name));
        break;
    case EVENT_RESIDENT:
        timeline->format->size(timeline->out, event->pid, COUNTER_RESIDENT, event->time, event->figure.bytes);
        break;
    case EVENT_INIT_BEGIN:
        begin_slice(timeline, track, event, event->init.word, kinds[event->init.kind]);
        break;
    case EVENT_FORK_BEGIN:
        begin_slice(timeline, track, event, FORK_WORD, "fork");
        break;
    case EVENT_INIT_END:
    case EVENT_FORK_END:
        end_slice(timeline, track, event->type == EVENT_FORK_END ? FORK_WORD : event->init.word, event->time);
        break;
    case EVENT_THREAD_EXIT:
    case EVENT_EXIT:
        close_slices(timeline, track, 0, event->time);
        break;
    default:
        break;
    }
}

static void put_mark(struct timeline *timeline, struct timeline_mark mark, uint32_t stack)
{
    char *text = stack_text(timeline->analysis->catalog, stack);
    mark.stack = text;
    track_of(timeline, mark.pid, mark.tid);
    timeline->format->instant(timeline->out, &mark);
    free(text);
}

void timeline_occurred(void *state, const struct finding *finding, const struct event *event)
{
    static const enum stack_role history[] = {STACK_EARLIER_ALLOC, STACK_EARLIER_FREE, STACK_ALLOC,
                                              STACK_FREE};
    struct timeline *timeline = state;
    if (finding->count > MARKS_A_FINDING || !event->pid)
        return;
    uint64_t flow = 0;
    for (size_t i = 0; finding->count == 1 && i < COUNT_OF(history); i++) {
        const struct finding_stack *step = &finding->stacks[history[i]];
        if (!step->tid)
            continue;
        bool is_first = !flow;
        flow = is_first ? ++timeline->flows : flow;
        put_mark(timeline,
                 (struct timeline_mark){event->pid, step->tid, step->time + i * MICROSECOND,
                                        i % 2 ? "free" : "alloc", .flow = flow, .starts_flow = is_first},
                 step->stack);
    }
    struct finding_words words = finding_words_of(timeline->analysis->catalog, finding);
    put_mark(timeline,
             (struct timeline_mark){event->pid, finding->count == 1 ? finding->tid : event->tid,
                                    event->time + COUNT_OF(history) * MICROSECOND,
                                    finding_kinds[finding->kind].name, .message = words.message, .flow = flow,
                                    .ends_flow = true},
             finding->stacks[STACK_MAIN].stack);
    finding_words_free(&words);
}

void timeline_end(void *state, FILE *out, const struct analysis *analysis)
{
    struct timeline *timeline = state;
    (void)out;
    map_each(entry, &timeline->tracks) {
        struct track *track = entry->pointer;
        close_slices(timeline, track, 0, analysis->model->time);
        timeline->format->thread(
            timeline->out, track->pid, track->tid,
            catalog_text(analysis->catalog,
                         track->name ? track->name : counter_of(timeline, track->pid)->name));
    }
    map_free_with_values(&timeline->tracks);
    map_free_with_values(&timeline->counters);
    free(timeline);
}
