/* The numbers are those of profile_packet.proto and profile_common.proto. */
#include "output/perfetto_heap.h"

#include "model/stack.h"
#include "output/protobuf.h"

enum {
    PROFILE_STRING = 1,
    PROFILE_FRAME,
    PROFILE_STACK,
    PROFILE_MAPPING,
    PROFILE_DUMP
};
enum {
    INTERNED_ID = 1,
    STRING_TEXT,
    STACK_FRAME = 2,
    FRAME_FUNCTION = 2,
    FRAME_MAPPING,
    FRAME_OFFSET,
    MAPPING_BUILD_ID = 2,
    MAPPING_PATH = 7
};
enum {
    DUMP_PID = 1,
    DUMP_SAMPLE,
    DUMP_TIME = 9,
    DUMP_HEAP_NAME = 11
};
enum {
    SAMPLE_STACK = 1,
    SAMPLE_ALLOCATED,
    SAMPLE_FREED,
    SAMPLE_ALLOCATIONS = 5,
    SAMPLE_FREES
};

struct site {
    struct amount allocated, live;
};

struct dump {
    uint32_t pid;
    struct map sites; /* by stack + 1 */
};

struct heap_dumps {
    const struct model *model;
    struct map open; /* by pid */
    byte_vec profile, closed;
    struct map strings, frames, mappings, stacks; /* already written */
};

struct heap_dumps *heap_dumps_new(const struct model *model)
{
    struct heap_dumps *dumps = must_alloc(sizeof(*dumps));
    dumps->model = model;
    return dumps;
}

/* Ids start at 1. */
static uint64_t string_id(struct heap_dumps *dumps, const char *text)
{
    uint64_t id = catalog_add_text(dumps->model->catalog, text) + 1ULL;
    if (!map_put(&dumps->strings, id)->value++) {
        byte_vec string = {0};
        protobuf_put_number(&string, INTERNED_ID, id);
        protobuf_put_text(&string, STRING_TEXT, text);
        protobuf_put_nested(&dumps->profile, PROFILE_STRING, &string);
    }
    return id;
}

/* Perfetto puts a slash before the path. */
static uint64_t mapping_id(struct heap_dumps *dumps, const char *path)
{
    uint64_t id = string_id(dumps, path + (*path == '/'));
    if (!map_put(&dumps->mappings, id)->value++) {
        byte_vec mapping = {0};
        protobuf_put_number(&mapping, INTERNED_ID, id);
        protobuf_put_number(&mapping, MAPPING_BUILD_ID, string_id(dumps, ""));
        protobuf_put_number(&mapping, MAPPING_PATH, id);
        protobuf_put_nested(&dumps->profile, PROFILE_MAPPING, &mapping);
    }
    return id;
}

static uint64_t frame_id(struct heap_dumps *dumps, const struct stack_line *line)
{
    uint64_t function = string_id(dumps, line->function);
    struct map_entry *entry = map_put(&dumps->frames, function << 32 | line->frame);
    if (!entry->value) {
        bool is_python = line->roles & FRAME_PYTHON;
        byte_vec frame = {0};
        entry->value = dumps->frames.count;
        protobuf_put_number(&frame, INTERNED_ID, entry->value);
        protobuf_put_number(&frame, FRAME_FUNCTION, function);
        protobuf_put_number(&frame, FRAME_MAPPING, mapping_id(dumps, is_python ? line->file : line->module));
        protobuf_put_number(&frame, FRAME_OFFSET, is_python ? line->line : line->offset);
        protobuf_put_nested(&dumps->profile, PROFILE_FRAME, &frame);
    }
    return entry->value;
}

static void put_stack(struct heap_dumps *dumps, uint64_t id)
{
    if (map_put(&dumps->stacks, id)->value++)
        return;
    stack_lines lines = stack_expand(dumps->model->catalog, (uint32_t)(id - 1));
    byte_vec stack = {0};
    if (!lines.count)
        vec_push(&lines, (struct stack_line){.function = "(unknown)", .module = ""});
    protobuf_put_number(&stack, INTERNED_ID, id);
    for (size_t i = lines.count; i--;)
        protobuf_put_number(&stack, STACK_FRAME, frame_id(dumps, &lines.items[i]));
    protobuf_put_nested(&dumps->profile, PROFILE_STACK, &stack);
    vec_free(&lines);
}

static struct site *site_of(struct dump *dump, uint32_t stack)
{
    struct map_entry *entry = map_put(&dump->sites, stack + 1ULL);
    return entry->pointer = entry->pointer ? entry->pointer : must_alloc(sizeof(struct site));
}

/* What a fork has passed on counts for the parent. */
static void count_live(struct dump *dump, uint32_t stack, uint64_t size)
{
    struct site *site = map_get_pointer(&dump->sites, stack + 1ULL);
    if (site) {
        site->live.blocks = MIN(site->live.blocks + 1, site->allocated.blocks);
        site->live.bytes = MIN(site->live.bytes + size, site->allocated.bytes);
    }
}

static bool count_block(void *dump, uint64_t address, const struct block *block)
{
    (void)address;
    if (!block->is_freed)
        count_live(dump, block->stack, block->size);
    return true;
}

static void close_dump(struct heap_dumps *dumps, struct dump *dump)
{
    const struct process *process = model_find_process(dumps->model, dump->pid);
    byte_vec message = {0}, sample = {0};
    if (process) {
        ledger_visit_in_order(&process->space->heap.ledger, count_block, dump);
        vec_each(mapping, &process->space->own_mappings.sorted)
            count_live(dump, mapping->stack, mapping->end - mapping->start);
    }
    protobuf_put_number(&message, DUMP_PID, dump->pid);
    protobuf_put_number(&message, DUMP_TIME, dumps->model->time);
    protobuf_put_text(&message, DUMP_HEAP_NAME, "malloc");
    map_each(entry, &dump->sites) {
        const struct site *site = entry->pointer;
        put_stack(dumps, entry->key);
        protobuf_put_number(&sample, SAMPLE_STACK, entry->key);
        protobuf_put_number(&sample, SAMPLE_ALLOCATED, site->allocated.bytes);
        protobuf_put_number(&sample, SAMPLE_FREED, site->allocated.bytes - site->live.bytes);
        protobuf_put_number(&sample, SAMPLE_ALLOCATIONS, site->allocated.blocks);
        protobuf_put_number(&sample, SAMPLE_FREES, site->allocated.blocks - site->live.blocks);
        protobuf_put_nested(&message, DUMP_SAMPLE, &sample);
    }
    protobuf_put_nested(&dumps->closed, PROFILE_DUMP, &message);
    map_free_with_values(&dump->sites);
    free(dump);
}

static void undo_allocation(const struct model *model, struct dump *dump, uint64_t address)
{
    const struct process *process = model_find_process(model, dump->pid);
    const struct block *block = process ? ledger_find(&process->space->heap.ledger, address) : NULL;
    struct site *site = block && !block->is_freed ? map_get_pointer(&dump->sites, block->stack + 1ULL) : NULL;
    if (site && site->allocated.blocks && site->allocated.bytes >= block->size) {
        site->allocated.blocks--;
        site->allocated.bytes -= block->size;
    }
}

void heap_dumps_take(struct heap_dumps *dumps, const struct event *event)
{
    struct dump *dump = map_get_pointer(&dumps->open, event->pid);
    if ((event->type == EVENT_ALLOC || event->type == EVENT_MMAP) && event->pid) {
        if (!dump)
            (dump = map_put(&dumps->open, event->pid)->pointer = must_alloc(sizeof(*dump)))->pid = event->pid;
        struct site *site = site_of(dump, event->stack);
        site->allocated.blocks++;
        site->allocated.bytes += event->type == EVENT_ALLOC ? event->heap.size : event->map.size;
    } else if (dump && event->type == EVENT_ALLOC_UNDONE) {
        undo_allocation(dumps->model, dump, event->heap.address);
    } else if (dump && (event->type == EVENT_EXIT || event->type == EVENT_DETACH)) {
        map_remove(&dumps->open, event->pid);
        close_dump(dumps, dump);
    }
}

byte_vec heap_dumps_finish(struct heap_dumps *dumps)
{
    map_each(entry, &dumps->open)
        close_dump(dumps, entry->pointer);
    byte_vec profile = dumps->profile;
    bytes_append(&profile, dumps->closed.items, dumps->closed.count);
    struct map *maps[] = {&dumps->open, &dumps->strings, &dumps->frames, &dumps->mappings, &dumps->stacks};
    for (size_t i = 0; i < COUNT_OF(maps); i++)
        map_free(maps[i]);
    vec_free(&dumps->closed);
    free(dumps);
    return profile;
}
