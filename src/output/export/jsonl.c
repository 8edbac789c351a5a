/* Every event as a line of JSON. A stack gets a line of its own before its first use, and the findings
 * and the summary come last. */
#include <assert.h>
#include <inttypes.h>

#include "model/event_slots.h"
#include "output/export/export.h"
#include "output/json/json_report.h"

struct jsonl {
    FILE *out;
    struct catalog *catalog;
    struct map written_stacks;
    json_object *allocator_names[MAX_ALLOCATORS + 1]; /* each made at its first use */
};

static void *begin(FILE *out, const struct analysis *analysis)
{
    struct jsonl *jsonl = must_alloc(sizeof(*jsonl));
    jsonl->out = out;
    jsonl->catalog = analysis->catalog;
    return jsonl;
}

/* With its quotes. */
static const char *allocator_as_json(struct jsonl *jsonl, uint32_t allocator)
{
    assert(allocator < COUNT_OF(jsonl->allocator_names));
    if (!jsonl->allocator_names[allocator])
        jsonl->allocator_names[allocator] = json_text(catalog_allocator_name(jsonl->catalog, allocator));
    return json_compact(jsonl->allocator_names[allocator]);
}

static const char *api_name(const struct event *event)
{
    if (event->flags & HEAP_REALLOC)
        return "realloc";
    if (event->type == EVENT_ALLOC)
        return api_allocation_name(event->heap.api);
    return api_release_name(event->heap.api);
}

/* There are millions of these, and building an object for each would take ten times as long. */
static void put_heap_event(struct jsonl *jsonl, const struct event *event)
{
    _Static_assert(SECOND / TICK == 10000, "the time is written with four decimals");
    uint64_t seconds = event->time / SECOND;
    unsigned ticks = (unsigned)(event->time % SECOND / TICK);
    fprintf(jsonl->out,
            "{\"type\":\"%s\",\"time\":%" PRIu64 ".%04u,\"pid\":%u,\"tid\":%u,\"address\":\"0x%" PRIx64
            "\",\"allocator\":%s,\"api\":\"%s\",\"stack\":%u",
            event_type_name(event->type), seconds, ticks, event->pid, event->tid, event->heap.address,
            allocator_as_json(jsonl, event->heap.allocator), api_name(event), event->stack);
    if (event->type == EVENT_ALLOC || event->flags & FREE_SIZED)
        fprintf(jsonl->out, ",\"size\":%" PRIu64, event->heap.size);
    fputs("}\n", jsonl->out);
}

static void add_names(json_object *record, const struct catalog *catalog, const uint64_t slots[EVENT_SLOTS])
{
    uint32_t module = (uint32_t)slots[SLOT_MODULE];
    json_add_text(record, "text", catalog_text(catalog, (uint32_t)slots[SLOT_TEXT]));
    json_add_text(record, "module", catalog_module_path(catalog, module));
    json_add_text(record, "module_id", catalog_text(catalog, catalog_module(catalog, module)->identity));
    json_add_text(record, "allocator", catalog_allocator_name(catalog, (uint32_t)slots[SLOT_ALLOCATOR]));
}

/* Every other type of event is written by its slots, as a recording stores it. Zeros are left out. */
static void put_other_event(const struct jsonl *jsonl, const struct event *event)
{
    uint64_t slots[EVENT_SLOTS];
    event_to_slots(event, slots);
    const struct {
        const char *key;
        uint64_t value;
    } numbers[] = {{"pid", event->pid},
                   {"tid", event->tid},
                   {"other", (uint32_t)slots[SLOT_OTHER]},
                   {"other_pid", slots[SLOT_OTHER] >> 32},
                   {"stack", event->stack},
                   {"size", slots[SLOT_SIZE]},
                   {"flags", event->flags},
                   {"detail", slots[SLOT_DETAIL]}};
    json_object *record = json_record(event_type_name(event->type));
    json_add_seconds(record, "time", event->time);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (numbers[i].value)
            json_add_number(record, numbers[i].key, numbers[i].value);
    if (slots[SLOT_ADDRESS])
        json_add_address(record, "address", slots[SLOT_ADDRESS]);
    if (slots[SLOT_EXTRA])
        json_add_address(record, "extra", slots[SLOT_EXTRA]);
    add_names(record, jsonl->catalog, slots);
    json_put_line(jsonl->out, record);
}

static void put_stack_if_new(struct jsonl *jsonl, uint32_t stack)
{
    if (!stack || map_get(&jsonl->written_stacks, stack))
        return;
    map_put(&jsonl->written_stacks, stack)->value = true;
    json_object *record = json_record("stack");
    json_add_number(record, "id", stack);
    json_object_object_add(record, "frames", json_stack(jsonl->catalog, stack));
    json_put_line(jsonl->out, record);
}

static void take(void *state, const struct event *event)
{
    struct jsonl *jsonl = state;
    put_stack_if_new(jsonl, event->stack);
    if (event->type == EVENT_ALLOC || event->type == EVENT_FREE)
        put_heap_event(jsonl, event);
    else
        put_other_event(jsonl, event);
}

static void end(void *state, FILE *out, const struct analysis *analysis)
{
    struct jsonl *jsonl = state;
    vec_each(finding, &analysis->findings.in_order)
        if (!(*finding)->is_suppressed)
            json_put_line(out, json_finding(analysis->catalog, *finding));
    json_put_line(out, json_summary(analysis));
    for (size_t i = 0; i < COUNT_OF(jsonl->allocator_names); i++)
        json_object_put(jsonl->allocator_names[i]);
    map_free(&jsonl->written_stacks);
    free(jsonl);
}

const struct export_format export_jsonl = {.name = "jsonl", .begin = begin, .take = take, .end = end};
