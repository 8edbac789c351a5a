/* The timeline in Chrome's Trace Event format: a JSON list of events, one to a line. */
#include "output/export/timeline.h"
#include "output/json/json_report.h"

/* The kinds of event, which the format calls phases. */
#define PHASE_METADATA "M"
#define PHASE_COUNTER "C"
#define PHASE_SLICE "X"
#define PHASE_FLOW_START "s"
#define PHASE_FLOW_STEP "t"
#define PHASE_FLOW_END "f"

/* The format counts in microseconds. Three decimals keep every nanosecond, which a double's own text
 * may not. */
static void add_time(json_object *event, const char *key, uint64_t time)
{
    char text[32];
    snprintf(text, sizeof(text), "%llu.%03llu", time / MICROSECOND, time % MICROSECOND);
    json_object_object_add(event, key, json_object_new_double_s((double)time / MICROSECOND, text));
}

static json_object *start_event(const char *phase, const char *name, uint32_t pid, uint32_t tid,
                                uint64_t time)
{
    json_object *event = json_object_new_object();
    json_add_text(event, "ph", phase);
    json_add_text(event, "cat", "heapwarden");
    json_add_text(event, "name", name);
    json_add_number(event, "pid", pid);
    json_add_number(event, "tid", tid);
    add_time(event, "ts", time);
    json_object_object_add(event, "args", json_object_new_object());
    return event;
}

static json_object *arguments_of(json_object *event)
{
    return json_object_object_get(event, "args");
}

static void put_event(FILE *out, json_object *event)
{
    fputc(',', out);
    json_put_line(out, event);
}

static void put_process(FILE *out, uint32_t pid, const char *name)
{
    json_object *event = start_event(PHASE_METADATA, "process_name", pid, pid, 0);
    json_add_text(arguments_of(event), "name", *name ? name : "process");
    put_event(out, event);
}

static void put_thread(FILE *out, uint32_t pid, uint32_t tid, const char *name)
{
    if (!name)
        return;
    json_object *event = start_event(PHASE_METADATA, "thread_name", pid, tid, 0);
    json_add_text(arguments_of(event), "name", *name ? name : "thread");
    put_event(out, event);
}

static void put_size(FILE *out, uint32_t pid, enum timeline_counter counter, uint64_t time, uint64_t bytes)
{
    json_object *event = start_event(PHASE_COUNTER, timeline_counter_names[counter], pid, pid, time);
    json_add_number(arguments_of(event), "bytes", bytes);
    put_event(out, event);
}

static void put_device_size(FILE *out, const struct device_point *point)
{
    json_object *event = start_event(PHASE_COUNTER, point->name, point->pid, point->pid, point->time);
    json_add_number(arguments_of(event), "bytes", point->bytes);
    put_event(out, event);
}

static void put_slice(FILE *out, const struct timeline_mark *start, uint64_t end)
{
    json_object *event = start_event(PHASE_SLICE, start->name, start->pid, start->tid, start->time);
    add_time(event, "dur", end - start->time);
    json_add_text(arguments_of(event), "message", start->message);
    json_add_text(arguments_of(event), "stack", start->stack);
    put_event(out, event);
}

static const char *flow_phase(const struct timeline_mark *mark)
{
    if (mark->starts_flow)
        return PHASE_FLOW_START;
    return mark->ends_flow ? PHASE_FLOW_END : PHASE_FLOW_STEP;
}

/* An arrow can only end in a slice, so an instant is one of no length. */
static void put_instant(FILE *out, const struct timeline_mark *mark)
{
    put_slice(out, mark, mark->time);
    if (!mark->flow)
        return;
    json_object *event = start_event(flow_phase(mark), "block", mark->pid, mark->tid, mark->time);
    json_add_number(event, "id", mark->flow);
    /* This binds the arrow to the enclosing slice, and not to the next one. */
    json_add_text(event, "bp", "e");
    put_event(out, event);
}

static void *begin(FILE *out, const struct analysis *analysis)
{
    static const struct timeline_format format = {.process = put_process,
                                                  .thread = put_thread,
                                                  .size = put_size,
                                                  .device_size = put_device_size,
                                                  .slice = put_slice,
                                                  .instant = put_instant};
    fputs("{\"traceEvents\":[\n", out);
    /* With this event first, every other one can begin with a comma. */
    json_put_line(out, start_event(PHASE_METADATA, "trace_start", 0, 0, 0));
    return timeline_begin(&format, out, analysis);
}

static void end(void *state, FILE *out, const struct analysis *analysis)
{
    timeline_end(state, out, analysis);
    fputs("]}\n", out);
}

const struct export_format export_chrome = {
    .name = "chrome", .begin = begin, .take = timeline_take, .occurred = timeline_occurred, .end = end};
