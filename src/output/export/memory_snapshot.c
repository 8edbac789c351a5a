/* The memory of devices as the snapshot that PyTorch's memory viewer opens. It is a pickled dict, which
 * torch.cuda.memory._snapshot() describes: `device_traces` has the latest actions on each device, and
 * `segments` the state after them.
 *
 * For a process that has failed of a refusal, the snapshot ends at that moment. */
#include "base/text.h"
#include "model/stack.h"
#include "output/export/device_trace.h"
#include "output/export/export.h"
#include "output/export/pickle.h"

#define MAX_DEVICES 1024
/* PyTorch keeps its small blocks in segments of this size. */
#define SMALL_SEGMENT (2 << 20)

struct snapshot {
    const struct analysis *analysis;
    VEC(struct device_trace) traces; /* by the device's number in the snapshot */
    VEC(bool) is_taken;              /* the same */
    struct map numbers;              /* by pid and name: that number, plus one */
    struct map written_stacks;       /* by stack + 1: its number in the pickle, plus one */
    FILE *out;
};

static void *begin(FILE *out, const struct analysis *analysis)
{
    struct snapshot *snapshot = must_alloc(sizeof(*snapshot));
    *snapshot = (struct snapshot){.analysis = analysis, .out = out};
    return snapshot;
}

/* A device keeps the number in its name, unless another process has used that device before. */
static size_t choose_number(struct snapshot *snapshot, uint32_t name)
{
    const char *colon = strrchr(catalog_text(snapshot->analysis->catalog, name), ':');
    long own = 0;
    if (!colon || !text_parse_integer(colon + 1, 0, MAX_DEVICES, &own))
        own = 0;
    size_t number = (size_t)own;
    while (number < snapshot->is_taken.count && snapshot->is_taken.items[number])
        number++;
    while (snapshot->traces.count <= number) {
        vec_push(&snapshot->traces, (struct device_trace){0});
        vec_push(&snapshot->is_taken, false);
    }
    snapshot->is_taken.items[number] = true;
    return number;
}

/* Returns NULL if there are too many. */
static struct device_trace *trace_of(struct snapshot *snapshot, uint32_t pid, uint32_t name)
{
    uint64_t key = (uint64_t)pid << 32 | name;
    if (!map_get(&snapshot->numbers, key)) {
        if (snapshot->numbers.count >= MAX_DEVICES)
            return NULL;
        size_t number = choose_number(snapshot, name);
        map_put(&snapshot->numbers, key)->value = number + 1;
    }
    return &snapshot->traces.items[map_get(&snapshot->numbers, key) - 1];
}

static void take(void *snapshot, const struct event *event)
{
    bool is_block = event->type == EVENT_DEVICE_ALLOC || event->type == EVENT_DEVICE_FREE;
    if (!event->pid || (!is_block && event->type != EVENT_DEVICE_REFUSAL))
        return;
    struct device_trace *trace =
        trace_of(snapshot, event->pid, is_block ? event->device.name : event->device_refusal.name);
    if (trace)
        device_trace_take(trace, event);
}

static void occurred(void *state, const struct finding *finding, const struct event *event)
{
    struct snapshot *snapshot = state;
    if (finding->kind != FINDING_DEVICE_OUT_OF_MEMORY || !finding->is_error)
        return;
    const struct process *process = model_find_process(snapshot->analysis->model, event->pid);
    struct device_trace *trace = trace_of(snapshot, event->pid, process->refusal.request.device_refusal.name);
    if (trace)
        device_trace_return_to_refusal(trace);
}

/* A stack that has Python frames shows only those. */
static void put_frames(struct snapshot *snapshot, uint32_t stack)
{
    FILE *out = snapshot->out;
    struct catalog *catalog = snapshot->analysis->catalog;
    pickle_text(out, "frames");
    struct map_entry *written = map_put(&snapshot->written_stacks, stack + 1ULL);
    if (written->value) {
        pickle_recall(out, (uint32_t)written->value - 1);
        return;
    }
    written->value = snapshot->written_stacks.count;
    bool has_python = stack_find_role(catalog, stack, FRAME_PYTHON);
    stack_lines lines = {0};
    for (; stack; stack = stack_caller(catalog, stack))
        if (!has_python || stack_frame(catalog, stack)->roles & FRAME_PYTHON)
            frame_append_lines(catalog, stack_frame_id(catalog, stack), &lines);
    pickle_begin_list(out);
    vec_each(line, &lines) {
        pickle_begin_dict(out);
        pickle_text_item(out, "filename", *line->file ? line->file : line->module);
        pickle_number_item(out, "line", line->line);
        pickle_text_item(out, "name", line->function);
        pickle_end_dict(out);
    }
    pickle_end_list(out);
    pickle_remember(out, (uint32_t)written->value - 1);
    vec_free(&lines);
}

static void put_action(struct snapshot *snapshot, const char *name, const struct traced_action *action)
{
    FILE *out = snapshot->out;
    pickle_begin_dict(out);
    pickle_text_item(out, "action", name);
    pickle_number_item(out, action->kind == TRACED_REFUSAL ? "device_free" : "addr", action->address);
    pickle_number_item(out, "size", action->size);
    pickle_number_item(out, "stream", 0);
    pickle_number_item(out, "time_us", (snapshot->analysis->model->started_at + action->time) / MICROSECOND);
    put_frames(snapshot, action->stack);
    pickle_end_dict(out);
    pickle_continue_list(out);
}

static void put_actions(struct snapshot *snapshot, const struct device_trace *trace)
{
    static const char *const names[] = {[TRACED_ALLOC] = "alloc",
                                        [TRACED_FREE] = "free_completed",
                                        [TRACED_SEGMENT_ALLOC] = "segment_alloc",
                                        [TRACED_SEGMENT_FREE] = "segment_free",
                                        [TRACED_REFUSAL] = "oom"};
    pickle_begin_list(snapshot->out);
    vec_each(action, &trace->actions) {
        if (action->kind == TRACED_FREE)
            put_action(snapshot, "free_requested", action);
        put_action(snapshot, names[action->kind], action);
    }
    pickle_end_list(snapshot->out);
}

static void put_block(struct snapshot *snapshot, const char *state, const struct traced_action *block)
{
    FILE *out = snapshot->out;
    if (!block->size)
        return;
    pickle_begin_dict(out);
    pickle_number_item(out, "address", block->address);
    pickle_number_item(out, "size", block->size);
    pickle_number_item(out, "requested_size", block->size);
    pickle_text_item(out, "state", state);
    put_frames(snapshot, block->stack);
    pickle_end_dict(out);
}

static uint64_t end_of(const struct traced_action *allocation)
{
    return allocation->address + allocation->size;
}

/* Writes a segment with the blocks in it, which start at `*next`, and moves that past them. */
static void put_segment(struct snapshot *snapshot, size_t device, const struct traced_action *segment,
                        const traced_action_vec *blocks, size_t *next)
{
    FILE *out = snapshot->out;
    uint64_t at = segment->address, allocated = 0;
    pickle_begin_dict(out);
    pickle_text(out, "blocks");
    pickle_begin_list(out);
    for (; *next < blocks->count; ++*next) {
        const struct traced_action *block = &blocks->items[*next];
        if (block->address < at || end_of(block) > end_of(segment))
            break;
        put_block(snapshot, "inactive", &(struct traced_action){.address = at, .size = block->address - at});
        put_block(snapshot, "active_allocated", block);
        at = end_of(block);
        allocated += block->size;
    }
    put_block(snapshot, "inactive", &(struct traced_action){.address = at, .size = end_of(segment) - at});
    pickle_end_list(out);
    pickle_number_item(out, "device", device);
    pickle_number_item(out, "address", segment->address);
    pickle_number_item(out, "total_size", segment->size);
    pickle_number_item(out, "allocated_size", allocated);
    pickle_number_item(out, "active_size", allocated);
    pickle_number_item(out, "requested_size", allocated);
    pickle_number_item(out, "stream", 0);
    pickle_text_item(out, "segment_type", segment->size > SMALL_SEGMENT ? "large" : "small");
    put_frames(snapshot, segment->stack);
    pickle_end_dict(out);
    pickle_continue_list(out);
}

/* A block whose segment was not seen stands as a segment of its own. */
static void put_segments(struct snapshot *snapshot, size_t device, const struct device_trace *trace)
{
    traced_action_vec segments = device_trace_sorted(&trace->segments);
    traced_action_vec blocks = device_trace_sorted(&trace->blocks);
    size_t next_segment = 0, next_block = 0;
    while (next_segment < segments.count || next_block < blocks.count) {
        bool is_segment_next = next_block == blocks.count ||
                               (next_segment < segments.count &&
                                segments.items[next_segment].address <= blocks.items[next_block].address);
        if (is_segment_next)
            put_segment(snapshot, device, &segments.items[next_segment++], &blocks, &next_block);
        else
            put_segment(snapshot, device, &blocks.items[next_block], &blocks, &next_block);
    }
    vec_free(&segments);
    vec_free(&blocks);
}

static void end(void *state, FILE *out, const struct analysis *analysis)
{
    struct snapshot *snapshot = state;
    (void)analysis;
    pickle_begin(out);
    pickle_begin_dict(out);
    pickle_text(out, "segments");
    pickle_begin_list(out);
    for (size_t device = 0; device < snapshot->traces.count; device++)
        put_segments(snapshot, device, &snapshot->traces.items[device]);
    pickle_end_list(out);
    pickle_text(out, "device_traces");
    pickle_begin_list(out);
    vec_each(trace, &snapshot->traces) {
        put_actions(snapshot, trace);
        device_trace_free(trace);
    }
    pickle_end_list(out);
    pickle_end_dict(out);
    pickle_end(out);
    vec_free(&snapshot->traces);
    vec_free(&snapshot->is_taken);
    map_free(&snapshot->numbers);
    map_free(&snapshot->written_stacks);
    free(snapshot);
}

const struct export_format export_memory_snapshot = {
    .name = "pytorch", .is_binary = true, .begin = begin, .take = take, .occurred = occurred, .end = end};
