/* The timeline and the heap profile in Perfetto's own format. A trace is a list of packets. One packet
 * declares a track, which is a row in the viewer, and later ones put events on it by its uuid. */
#include "output/export/perfetto_heap.h"
#include "output/export/protobuf.h"
#include "output/export/timeline.h"

/* The field numbers and values of perfetto_trace.proto, by message. */
enum trace_field {
    TRACE_PACKET = 1,
};
enum packet_field {
    PACKET_CLOCKS = 6,
    PACKET_TIMESTAMP = 8,
    PACKET_SEQUENCE = 10,
    PACKET_EVENT = 11,
    PACKET_PROFILE = 37,
    PACKET_TRACK = 60,
};
enum clock_snapshot_field {
    CLOCKS_CLOCK = 1,
};
enum clock_field {
    READING_ID = 1,
    READING_TIME = 2,
};
enum builtin_clock {
    ID_MONOTONIC_COARSE = 4,
    ID_BOOT_TIME = 6,
};
enum track_descriptor_field {
    TRACK_UUID = 1,
    TRACK_NAME = 2,
    TRACK_PROCESS = 3,
    TRACK_THREAD = 4,
    TRACK_PARENT = 5,
    TRACK_COUNTER = 8,
};
enum process_descriptor_field {
    PROCESS_PID = 1,
    PROCESS_NAME = 6,
};
enum thread_descriptor_field {
    THREAD_PID = 1,
    THREAD_TID = 2,
    THREAD_NAME = 5,
};
enum counter_descriptor_field {
    COUNTER_UNIT = 3,
};
enum counter_unit {
    UNIT_BYTES = 3,
};
enum track_event_field {
    FIELD_ANNOTATION = 4,
    FIELD_TYPE = 9,
    FIELD_TRACK = 11,
    FIELD_NAME = 23,
    FIELD_COUNTER_VALUE = 30,
    FIELD_FLOW = 47,
    FIELD_FLOW_END = 48,
};
enum track_event_type {
    TYPE_SLICE_BEGIN = 1,
    TYPE_SLICE_END = 2,
    TYPE_INSTANT = 3,
    TYPE_COUNTER = 4,
};
enum debug_annotation_field {
    ANNOTATION_STRING = 6,
    ANNOTATION_NAME = 10,
};

/* All packets come from one writer. */
#define OUR_SEQUENCE 1
/* A track's uuid has the pid in its upper half. The lower half is a thread's id or, since those have only 22
 * bits, one of these. */
#define PROCESS_TRACK (1U << 30)
#define FIRST_COUNTER_TRACK (PROCESS_TRACK + 1)

static uint64_t uuid(uint32_t pid, uint32_t track)
{
    return ((uint64_t)pid << 32) | track;
}

/* Empties `content`. Declarations have no time, and for them `time` is ignored. */
static void put_packet(FILE *out, enum packet_field field, byte_vec *content, uint64_t time)
{
    byte_vec packet = {0}, trace = {0};
    if (field == PACKET_EVENT || field == PACKET_PROFILE)
        protobuf_put_number(&packet, PACKET_TIMESTAMP, time);
    protobuf_put_number(&packet, PACKET_SEQUENCE, OUR_SEQUENCE);
    protobuf_put_nested(&packet, field, content);
    protobuf_put_nested(&trace, TRACE_PACKET, &packet);
    fwrite(trace.items, 1, trace.count, out);
    vec_free(&trace);
}

static void put_counter_track(FILE *out, uint32_t pid, uint32_t counter, const char *name)
{
    byte_vec track = {0}, description = {0};
    protobuf_put_number(&description, COUNTER_UNIT, UNIT_BYTES);
    protobuf_put_number(&track, TRACK_UUID, uuid(pid, FIRST_COUNTER_TRACK + counter));
    protobuf_put_number(&track, TRACK_PARENT, uuid(pid, PROCESS_TRACK));
    protobuf_put_text(&track, TRACK_NAME, name);
    protobuf_put_nested(&track, TRACK_COUNTER, &description);
    put_packet(out, PACKET_TRACK, &track, 0);
}

static void put_process(FILE *out, uint32_t pid, const char *name)
{
    byte_vec track = {0}, process = {0};
    protobuf_put_number(&process, PROCESS_PID, pid);
    protobuf_put_text(&process, PROCESS_NAME, name);
    protobuf_put_number(&track, TRACK_UUID, uuid(pid, PROCESS_TRACK));
    protobuf_put_nested(&track, TRACK_PROCESS, &process);
    put_packet(out, PACKET_TRACK, &track, 0);
    for (enum timeline_counter counter = 0; counter < TIMELINE_COUNTERS; counter++)
        put_counter_track(out, pid, counter, timeline_counter_names[counter]);
}

static void put_thread(FILE *out, uint32_t pid, uint32_t tid, const char *name)
{
    byte_vec track = {0}, thread = {0};
    protobuf_put_number(&thread, THREAD_PID, pid);
    protobuf_put_number(&thread, THREAD_TID, tid);
    if (name)
        protobuf_put_text(&thread, THREAD_NAME, name);
    protobuf_put_number(&track, TRACK_UUID, uuid(pid, tid));
    protobuf_put_nested(&track, TRACK_THREAD, &thread);
    put_packet(out, PACKET_TRACK, &track, 0);
}

static byte_vec start_event(enum track_event_type type, uint64_t track)
{
    byte_vec event = {0};
    protobuf_put_number(&event, FIELD_TYPE, type);
    protobuf_put_number(&event, FIELD_TRACK, track);
    return event;
}

static void put_point(FILE *out, uint32_t pid, uint32_t counter, uint64_t time, uint64_t bytes)
{
    byte_vec event = start_event(TYPE_COUNTER, uuid(pid, FIRST_COUNTER_TRACK + counter));
    protobuf_put_number(&event, FIELD_COUNTER_VALUE, bytes);
    put_packet(out, PACKET_EVENT, &event, time);
}

static void put_size(FILE *out, uint32_t pid, enum timeline_counter counter, uint64_t time, uint64_t bytes)
{
    put_point(out, pid, counter, time, bytes);
}

static void put_device_size(FILE *out, const struct device_point *point)
{
    uint32_t counter = TIMELINE_COUNTERS + point->number;
    if (point->is_first)
        put_counter_track(out, point->pid, counter, point->name);
    put_point(out, point->pid, counter, point->time, point->bytes);
}

static void annotate(byte_vec *event, const char *name, const char *text)
{
    byte_vec annotation = {0};
    if (!text)
        return;
    protobuf_put_text(&annotation, ANNOTATION_NAME, name);
    protobuf_put_text(&annotation, ANNOTATION_STRING, text);
    protobuf_put_nested(event, FIELD_ANNOTATION, &annotation);
}

static void put_mark(FILE *out, enum track_event_type type, const struct timeline_mark *mark)
{
    byte_vec event = start_event(type, uuid(mark->pid, mark->tid));
    protobuf_put_text(&event, FIELD_NAME, mark->name);
    annotate(&event, "message", mark->message);
    annotate(&event, "stack", mark->stack);
    if (mark->flow)
        protobuf_put_fixed64(&event, mark->ends_flow ? FIELD_FLOW_END : FIELD_FLOW, mark->flow);
    put_packet(out, PACKET_EVENT, &event, mark->time);
}

static void put_slice(FILE *out, const struct timeline_mark *start, uint64_t end)
{
    put_mark(out, TYPE_SLICE_BEGIN, start);
    byte_vec end_event = start_event(TYPE_SLICE_END, uuid(start->pid, start->tid));
    put_packet(out, PACKET_EVENT, &end_event, end);
}

static void put_instant(FILE *out, const struct timeline_mark *mark)
{
    put_mark(out, TYPE_INSTANT, mark);
}

/* Perfetto times events by one clock and heap dumps by another. This tells it that both read 0 at once. */
static void put_clocks(FILE *out)
{
    static const unsigned ids[] = {ID_BOOT_TIME, ID_MONOTONIC_COARSE};
    byte_vec clocks = {0}, reading = {0};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        protobuf_put_number(&reading, READING_ID, ids[i]);
        protobuf_put_number(&reading, READING_TIME, 0);
        protobuf_put_nested(&clocks, CLOCKS_CLOCK, &reading);
    }
    put_packet(out, PACKET_CLOCKS, &clocks, 0);
}

struct perfetto {
    void *timeline;
    struct heap_dumps *dumps;
};

static void *begin(FILE *out, const struct analysis *analysis)
{
    static const struct timeline_format format = {.process = put_process,
                                                  .thread = put_thread,
                                                  .size = put_size,
                                                  .device_size = put_device_size,
                                                  .slice = put_slice,
                                                  .instant = put_instant};
    struct perfetto *perfetto = must_alloc(sizeof(*perfetto));
    perfetto->timeline = timeline_begin(&format, out, analysis);
    perfetto->dumps = heap_dumps_new(analysis->model);
    put_clocks(out);
    return perfetto;
}

static void take(void *state, const struct event *event)
{
    const struct perfetto *perfetto = state;
    timeline_take(perfetto->timeline, event);
    heap_dumps_take(perfetto->dumps, event);
}

static void occurred(void *state, const struct finding *finding, const struct event *event)
{
    const struct perfetto *perfetto = state;
    timeline_occurred(perfetto->timeline, finding, event);
}

static void end(void *state, FILE *out, const struct analysis *analysis)
{
    struct perfetto *perfetto = state;
    byte_vec profile = heap_dumps_finish(perfetto->dumps);
    timeline_end(perfetto->timeline, out, analysis);
    if (profile.count)
        put_packet(out, PACKET_PROFILE, &profile, analysis->model->time);
    free(perfetto);
}

const struct export_format export_perfetto = {
    .name = "perfetto", .is_binary = true, .begin = begin, .take = take, .occurred = occurred, .end = end};
