/* Every event as a line of JSON. A stack gets a line of its own before its first use. */
#include <inttypes.h>

#include "model/event_slots.h"
#include "output/export.h"
#include "output/json_report.h"

struct jsonl {
    FILE *out;
    struct catalog *catalog;
    struct map stacks;
    json_object *allocators[MAX_ALLOCATORS + 1];
};

static void *begin(FILE *out, const struct analysis *analysis)
{
    struct jsonl *jsonl = must_alloc(sizeof(*jsonl));
    jsonl->out = out;
    jsonl->catalog = analysis->catalog;
    return jsonl;
}

/* There are millions of these, and building an object for each would take ten times as long. */
static void put_heap_event(struct jsonl *jsonl, const struct event *event)
{
    json_object **allocator = &jsonl->allocators[event->heap.allocator];
    if (!*allocator)
        *allocator = json_text(catalog_allocator_name(jsonl->catalog, event->heap.allocator));
    bool is_alloc = event->type == EVENT_ALLOC;
    const char *api = event->flags & HEAP_REALLOC ? "realloc"
                      : is_alloc                  ? api_allocation_name(event->heap.api)
                                                  : api_release_name(event->heap.api);
    fprintf(jsonl->out,
            "{\"type\":\"%s\",\"time\":%" PRIu64 ".%04u,\"pid\":%u,\"tid\":%u,\"address\":\"0x%" PRIx64
            "\",\"allocator\":%s,\"api\":\"%s\",\"stack\":%u",
            event_type_name(event->type), (uint64_t)(event->time / SECOND),
            (unsigned)(event->time % SECOND / TICK), event->pid, event->tid, event->heap.address,
            json_compact(*allocator), api, event->stack);
    if (is_alloc || event->flags & FREE_SIZED)
        fprintf(jsonl->out, ",\"size\":%" PRIu64, event->heap.size);
    fputs("}\n", jsonl->out);
}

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
    json_add_text(record, "text", catalog_text(jsonl->catalog, (uint32_t)slots[SLOT_TEXT]));
    json_add_text(record, "module", catalog_module_path(jsonl->catalog, (uint32_t)slots[SLOT_MODULE]));
    json_add_text(
        record, "module_id",
        catalog_text(jsonl->catalog, catalog_module(jsonl->catalog, (uint32_t)slots[SLOT_MODULE])->identity));
    json_add_text(record, "allocator",
                  catalog_allocator_name(jsonl->catalog, (uint32_t)slots[SLOT_ALLOCATOR]));
    json_put_line(jsonl->out, record);
}

static void take(void *state, const struct event *event)
{
    struct jsonl *jsonl = state;
    if (event->stack && !map_put(&jsonl->stacks, event->stack)->value++) {
        json_object *record = json_record("stack");
        json_add_number(record, "id", event->stack);
        json_object_object_add(record, "frames", json_stack(jsonl->catalog, event->stack));
        json_put_line(jsonl->out, record);
    }
    if (event->type <= EVENT_FREE)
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
    for (size_t i = 0; i < COUNT_OF(jsonl->allocators); i++)
        json_object_put(jsonl->allocators[i]);
    map_free(&jsonl->stacks);
    free(jsonl);
}

const struct export_format export_jsonl = {"jsonl", .begin = begin, .take = take, .end = end};
