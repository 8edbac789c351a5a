/* Strings, mappings, frames and stacks are interned: each is written once, with an id that is not 0, and is
 * then referred to by that id. */
#include "output/export/perfetto_heap.h"

#include <assert.h>

#include "model/stack.h"
#include "output/device_figures.h"
#include "output/export/protobuf.h"

/* The field numbers of profile_packet.proto and profile_common.proto, by message. */
enum profile_field {
    PROFILE_STRING = 1,
    PROFILE_FRAME = 2,
    PROFILE_STACK = 3,
    PROFILE_MAPPING = 4,
    PROFILE_DUMP = 5,
};
enum string_field {
    STRING_ID = 1,
    STRING_TEXT = 2,
};
enum mapping_field {
    MAPPING_ID = 1,
    MAPPING_BUILD_ID = 2,
    MAPPING_PATH = 7,
};
enum frame_field {
    FRAME_ID = 1,
    FRAME_FUNCTION = 2,
    FRAME_MAPPING = 3,
    FRAME_OFFSET = 4,
};
enum callstack_field {
    STACK_ID = 1,
    STACK_FRAME = 2,
};
enum dump_field {
    DUMP_PID = 1,
    DUMP_SAMPLE = 2,
    DUMP_TIME = 9,
    DUMP_HEAP_NAME = 11,
};
enum sample_field {
    SAMPLE_STACK = 1,
    SAMPLE_ALLOCATED = 2,
    SAMPLE_FREED = 3,
    SAMPLE_ALLOCATIONS = 5,
    SAMPLE_FREES = 6,
};

/* What one stack has allocated in one process. Frees are not counted: `live` is read from the model at the
 * end. */
struct site {
    struct amount allocated, live;
};

struct dump {
    uint32_t pid;
    struct map sites; /* by stack_id() */
};

struct heap_dumps {
    const struct model *model;
    struct map running; /* the dumps of processes that have not ended, by pid */
    byte_vec interned, finished_dumps;
    struct map written_strings, written_mappings, written_stacks;
    struct map frame_ids; /* by the function's string and the catalog's frame */
};

/* The catalog's empty stack is 0. */
static uint64_t stack_id(uint32_t stack)
{
    return stack + 1ULL;
}

/* Returns whether the id was not in the set before. */
static bool add_to_set(struct map *set, uint64_t id)
{
    struct map_entry *entry = map_put(set, id);
    bool is_new = !entry->value;
    entry->value = true;
    return is_new;
}

struct heap_dumps *heap_dumps_new(const struct model *model)
{
    struct heap_dumps *dumps = must_alloc(sizeof(*dumps));
    dumps->model = model;
    return dumps;
}

static uint64_t string_id(struct heap_dumps *dumps, const char *text)
{
    uint64_t id = catalog_add_text(dumps->model->catalog, text) + 1ULL;
    if (add_to_set(&dumps->written_strings, id)) {
        byte_vec string = {0};
        protobuf_put_number(&string, STRING_ID, id);
        protobuf_put_text(&string, STRING_TEXT, text);
        protobuf_put_nested(&dumps->interned, PROFILE_STRING, &string);
    }
    return id;
}

/* Perfetto puts a slash before the path. */
static uint64_t mapping_id(struct heap_dumps *dumps, const char *path)
{
    uint64_t id = string_id(dumps, *path == '/' ? path + 1 : path);
    if (add_to_set(&dumps->written_mappings, id)) {
        byte_vec mapping = {0};
        protobuf_put_number(&mapping, MAPPING_ID, id);
        protobuf_put_number(&mapping, MAPPING_BUILD_ID, string_id(dumps, ""));
        protobuf_put_number(&mapping, MAPPING_PATH, id);
        protobuf_put_nested(&dumps->interned, PROFILE_MAPPING, &mapping);
    }
    return id;
}

/* A Python frame has its file and line in place of a module and an offset. */
static uint64_t frame_id(struct heap_dumps *dumps, const struct stack_line *line)
{
    uint64_t function = string_id(dumps, line->function);
    struct map_entry *entry = map_put(&dumps->frame_ids, (function << 32) | line->frame);
    if (!entry->value) {
        bool is_python = line->roles & FRAME_PYTHON;
        byte_vec frame = {0};
        entry->value = dumps->frame_ids.count;
        protobuf_put_number(&frame, FRAME_ID, entry->value);
        protobuf_put_number(&frame, FRAME_FUNCTION, function);
        protobuf_put_number(&frame, FRAME_MAPPING, mapping_id(dumps, is_python ? line->file : line->module));
        protobuf_put_number(&frame, FRAME_OFFSET, is_python ? line->line : line->offset);
        protobuf_put_nested(&dumps->interned, PROFILE_FRAME, &frame);
    }
    return entry->value;
}

static void put_stack_if_new(struct heap_dumps *dumps, uint64_t id)
{
    if (!add_to_set(&dumps->written_stacks, id))
        return;
    stack_lines lines = stack_expand(dumps->model->catalog, (uint32_t)(id - 1));
    byte_vec stack = {0};
    if (!lines.count)
        vec_push(&lines, (struct stack_line){.function = "(unknown)", .module = ""});
    protobuf_put_number(&stack, STACK_ID, id);
    /* Perfetto wants the outermost frame first. */
    for (size_t left = lines.count; left > 0; left--)
        protobuf_put_number(&stack, STACK_FRAME, frame_id(dumps, &lines.items[left - 1]));
    protobuf_put_nested(&dumps->interned, PROFILE_STACK, &stack);
    vec_free(&lines);
}

/* A child's heap also has the blocks that it has inherited, which count for the parent. So no more is taken
 * to be live than the process itself has allocated. */
static void count_live(struct dump *dump, uint32_t stack, uint64_t size)
{
    struct site *site = map_get_pointer(&dump->sites, stack_id(stack));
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

static void count_all_live(struct dump *dump, const struct space *space)
{
    ledger_visit_in_order(&space->heap.ledger, count_block, dump);
    vec_each(mapping, &space->own_mappings.sorted)
        count_live(dump, mapping->stack, mapping->end - mapping->start);
}

static void add_sample(byte_vec *message, uint64_t stack, const struct site *site)
{
    byte_vec sample = {0};
    assert(site->live.bytes <= site->allocated.bytes && site->live.blocks <= site->allocated.blocks);
    protobuf_put_number(&sample, SAMPLE_STACK, stack);
    protobuf_put_number(&sample, SAMPLE_ALLOCATED, site->allocated.bytes);
    protobuf_put_number(&sample, SAMPLE_FREED, site->allocated.bytes - site->live.bytes);
    protobuf_put_number(&sample, SAMPLE_ALLOCATIONS, site->allocated.blocks);
    protobuf_put_number(&sample, SAMPLE_FREES, site->allocated.blocks - site->live.blocks);
    protobuf_put_nested(message, DUMP_SAMPLE, &sample);
}

/* Frees the dump. */
static void finish_dump(struct heap_dumps *dumps, struct dump *dump)
{
    const struct process *process = model_find_process(dumps->model, dump->pid);
    if (process)
        count_all_live(dump, process->space);
    byte_vec message = {0};
    protobuf_put_number(&message, DUMP_PID, dump->pid);
    protobuf_put_number(&message, DUMP_TIME, dumps->model->time);
    protobuf_put_text(&message, DUMP_HEAP_NAME, "malloc");
    map_each(entry, &dump->sites) {
        put_stack_if_new(dumps, entry->key);
        add_sample(&message, entry->key, entry->pointer);
    }
    protobuf_put_nested(&dumps->finished_dumps, PROFILE_DUMP, &message);
    map_free_with_values(&dump->sites);
    free(dump);
}

static struct dump *find_or_add_dump(struct heap_dumps *dumps, uint32_t pid)
{
    struct map_entry *entry = map_put(&dumps->running, pid);
    if (!entry->pointer) {
        struct dump *dump = must_alloc(sizeof(*dump));
        dump->pid = pid;
        entry->pointer = dump;
    }
    return entry->pointer;
}

static void count_allocation(struct dump *dump, uint32_t stack, uint64_t size)
{
    struct map_entry *entry = map_put(&dump->sites, stack_id(stack));
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(struct site));
    struct site *site = entry->pointer;
    site->allocated.blocks++;
    site->allocated.bytes += size;
}

static void undo_allocation(const struct model *model, struct dump *dump, uint64_t address)
{
    const struct process *process = model_find_process(model, dump->pid);
    const struct block *block = process ? ledger_find(&process->space->heap.ledger, address) : NULL;
    if (!block || block->is_freed)
        return;
    struct site *site = map_get_pointer(&dump->sites, stack_id(block->stack));
    if (site && site->allocated.blocks && site->allocated.bytes >= block->size) {
        site->allocated.blocks--;
        site->allocated.bytes -= block->size;
    }
}

void heap_dumps_take(struct heap_dumps *dumps, const struct event *event)
{
    if (!event->pid)
        return;
    if (event->type == EVENT_ALLOC || event->type == EVENT_MMAP) {
        uint64_t size = event->type == EVENT_ALLOC ? event->heap.size : event->map.size;
        count_allocation(find_or_add_dump(dumps, event->pid), event->stack, size);
        return;
    }
    struct dump *dump = map_get_pointer(&dumps->running, event->pid);
    if (!dump)
        return;
    if (event->type == EVENT_ALLOC_UNDONE) {
        undo_allocation(dumps->model, dump, event->heap.address);
    } else if (event->type == EVENT_EXIT || event->type == EVENT_DETACH) {
        map_remove(&dumps->running, event->pid);
        finish_dump(dumps, dump);
    }
}

/* A device is a heap of its own. A program frees its tensors as it ends, so the dump is of the peak. */
static void put_device_dump(struct heap_dumps *dumps, const struct device *device)
{
    const struct profile *profile = device_main_profile(device);
    byte_vec message = {0};
    protobuf_put_number(&message, DUMP_PID, device->pid);
    protobuf_put_number(&message, DUMP_TIME, profile->peak_time);
    protobuf_put_text(&message, DUMP_HEAP_NAME, catalog_text(dumps->model->catalog, device->name));
    vec_each(site, &profile->sites) {
        struct amount at_peak = {.blocks = 1, .bytes = profile_bytes_at_peak(profile, site)};
        if (!at_peak.bytes)
            continue;
        put_stack_if_new(dumps, stack_id(site->stack));
        add_sample(&message, stack_id(site->stack), &(struct site){at_peak, at_peak});
    }
    protobuf_put_nested(&dumps->finished_dumps, PROFILE_DUMP, &message);
}

byte_vec heap_dumps_finish(struct heap_dumps *dumps)
{
    map_each(entry, &dumps->running)
        finish_dump(dumps, entry->pointer);
    vec_each(device, &dumps->model->devices)
        put_device_dump(dumps, *device);
    byte_vec profile = dumps->interned;
    bytes_append(&profile, dumps->finished_dumps.items, dumps->finished_dumps.count);
    vec_free(&dumps->finished_dumps);
    map_free(&dumps->running);
    map_free(&dumps->written_strings);
    map_free(&dumps->written_mappings);
    map_free(&dumps->written_stacks);
    map_free(&dumps->frame_ids);
    free(dumps);
    return profile;
}
