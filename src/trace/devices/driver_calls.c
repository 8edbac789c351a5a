/* What a process takes from a device's driver, and on which device. */
#include <stdio.h>

#include "base/text.h"
#include "model/stack.h"
#include "trace/devices/device_state.h"

/* A block's *key* is its address. Memory that is created by a handle has none, and may outlive the handle. So
 * its key is a serial number with this bit, which no address has. */
#define HANDLE_BIT (1ULL << 63)
/* A pool calls the driver itself, so its frame is among the innermost. */
#define POOL_CALLER_DEPTH 8

struct driver_block {
    uint64_t size; /* 0 if it does not count as the device's memory, as pinned host memory does not */
    struct device_place place;
    uint32_t allocator, stack, tid;
    uint32_t device; /* the name under which the model has it; 0 while it is held back */

    /* Only for a handle. */
    uint32_t mappings;
    bool is_released;
};

/* A device whose number is not known goes by the driver's name alone. */
static uint32_t name_of_place(struct catalog *catalog, uint32_t allocator, struct device_place place)
{
    const char *driver = catalog_allocator_name(catalog, allocator);
    if (!place.has_number)
        return catalog_add_text(catalog, driver);
    char name[DEVICE_NAME_SIZE];
    snprintf(name, sizeof(name), "%s:%u", driver, place.number);
    return catalog_add_text(catalog, name);
}

static void emit_block(struct tracer *tracer, const struct tracee *tracee, enum event_type type, uint64_t key,
                       const struct driver_block *block, uint16_t flags)
{
    emit(&tracer->emitter, (struct event){.type = type,
                                          .flags = flags | DEVICE_OF_DRIVER,
                                          .pid = tracee->pid,
                                          .tid = block->tid,
                                          .stack = type == EVENT_DEVICE_ALLOC ? block->stack : 0,
                                          .device.address = key,
                                          .device.size = block->size,
                                          .device.name = block->device,
                                          .device.allocator = block->allocator});
}

static void report_outside(struct tracer *tracer, const struct tracee *tracee, uint64_t key,
                           struct driver_block *block)
{
    block->device = name_of_place(tracer->catalog, block->allocator, block->place);
    emit_block(tracer, tracee, EVENT_DEVICE_ALLOC, key, block, 0);
}

void driver_report_held_back(struct tracer *tracer, struct tracee *tracee, struct device_thread *thread,
                             uint32_t device)
{
    vec_each(key, &thread->held_back) {
        struct driver_block *block = map_get_pointer(&device_state_of(tracee)->driver_blocks, *key);
        if (!block || block->device)
            continue;
        block->device = device;
        if (device)
            emit_block(tracer, tracee, EVENT_DEVICE_ALLOC, *key, block, DEVICE_SEGMENT);
        else
            report_outside(tracer, tracee, *key, block);
    }
    thread->held_back.count = 0;
}

static void remove_block(const struct device_call *call, uint64_t key)
{
    struct driver_block *block = map_get_pointer(&call->state->driver_blocks, key);
    if (!block)
        return;
    /* A block that is still held back has been used for no pool's block. */
    if (block->size && !block->device)
        report_outside(call->tracer, call->tracee, key, block);
    block->tid = call->record->tid;
    if (block->size)
        emit_block(call->tracer, call->tracee, EVENT_DEVICE_FREE, key, block, 0);
    map_remove(&call->state->driver_blocks, key);
    free(block);
}

static bool is_library_of_pool(const char *name)
{
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++) {
        const struct device_pool *pool = (*kind)->device_pool;
        if (pool && pool->library && text_starts_with(name, pool->library))
            return true;
    }
    return false;
}

static bool may_be_segment(const struct device_call *call, uint32_t stack)
{
    if (call->site->device_action == DEVICE_ALLOCATES_IN_STREAM)
        return false;
    if (call->thread->pool_request.site)
        return true;
    const struct catalog *catalog = call->tracer->catalog;
    for (size_t depth = 0; stack && depth < POOL_CALLER_DEPTH; depth++) {
        if (is_library_of_pool(catalog_module_name(catalog, stack_frame(catalog, stack)->module)))
            return true;
        stack = stack_caller(catalog, stack);
    }
    return false;
}

static void add_block(const struct device_call *call, uint64_t key, uint64_t size, uint32_t stack,
                      struct device_place place)
{
    remove_block(call, key);
    struct driver_block *block = must_alloc(sizeof(*block));
    *block = (struct driver_block){.size = size,
                                   .place = place,
                                   .allocator = call->site->allocator,
                                   .stack = stack,
                                   .tid = call->record->tid};
    map_put(&call->state->driver_blocks, key)->pointer = block;
    if (!size)
        return;
    if (may_be_segment(call, stack)) {
        vec_push(&call->thread->held_back, key);
        call->thread->held_back_at = tracer_now(call->tracer);
    } else {
        report_outside(call->tracer, call->tracee, key, block);
    }
}

void driver_follow_allocation(const struct device_call *call)
{
    const struct hw_record *record = call->record;
    uint64_t size = call->site->device_action == DEVICE_NO_ACTION ? 0 : record->block.size;
    add_block(call, record->block.address, size, call->stack,
              contexts_current(&call->state->contexts, record->tid));
}

void driver_follow_free(const struct device_call *call)
{
    if (call->record->block.address)
        remove_block(call, call->record->block.address);
}

static void remove_handle_if_unused(const struct device_call *call, uint64_t key)
{
    const struct driver_block *block = map_get_pointer(&call->state->driver_blocks, key);
    if (block && block->is_released && !block->mappings)
        remove_block(call, key);
}

static void release_handle(const struct device_call *call, uint64_t handle)
{
    uint64_t key = map_get(&call->state->handles, handle);
    if (!key)
        return;
    map_remove(&call->state->handles, handle);
    struct driver_block *block = map_get_pointer(&call->state->driver_blocks, key);
    if (block)
        block->is_released = true;
    remove_handle_if_unused(call, key);
}

static void map_handle(const struct device_call *call, uint64_t address, uint64_t handle)
{
    uint64_t key = map_get(&call->state->handles, handle);
    struct driver_block *block = map_get_pointer(&call->state->driver_blocks, key);
    if (!block || !address || map_get(&call->state->mapped_handles, address))
        return;
    block->mappings++;
    map_put(&call->state->mapped_handles, address)->value = key;
}

/* One call may unmap several handles that lie side by side. */
static void unmap_range(const struct device_call *call, uint64_t start, uint64_t size)
{
    struct map *mapped = &call->state->mapped_handles;
    u64_vec addresses = {0};
    map_each(entry, mapped)
        if (entry->key - start < size)
            vec_push(&addresses, entry->key);
    vec_each(address, &addresses) {
        uint64_t key = map_get(mapped, *address);
        map_remove(mapped, *address);
        struct driver_block *block = map_get_pointer(&call->state->driver_blocks, key);
        if (block && block->mappings)
            block->mappings--;
        remove_handle_if_unused(call, key);
    }
    vec_free(&addresses);
}

static struct device_place place_of_reset(const struct device_call *call)
{
    const struct contexts *contexts = &call->state->contexts;
    uint64_t argument = call->record->block.address;
    if (call->site->device_action == DEVICE_DESTROYS_CONTEXT)
        return contexts_find(contexts, argument);
    if (call->site->device_action == DEVICE_RESETS_NUMBER)
        return (struct device_place){.has_number = true, .number = (uint32_t)argument};
    struct device_place current = contexts_current(contexts, call->record->tid);
    current.context = 0;
    return current;
}

/* The ledger has the driver's blocks too. With an address of 0, this takes out all of them. */
static void emit_reset(const struct device_call *call, uint64_t address)
{
    emit(&call->tracer->emitter, (struct event){.type = EVENT_UNSEEN_CALL,
                                                .pid = call->record->pid,
                                                .tid = call->record->tid,
                                                .unseen.effect = UNSEEN_RESET,
                                                .unseen.allocator = call->site->allocator,
                                                .unseen.address = address});
}

/* A block whose place is not known counts as freed, so that it is never called a leak. */
static void follow_reset(const struct device_call *call)
{
    struct device_place place = place_of_reset(call);
    u64_vec freed = {0};
    bool spares_some = false;
    map_each(entry, &call->state->driver_blocks) {
        const struct driver_block *block = entry->pointer;
        /* A handle belongs to no context. */
        if (entry->key & HANDLE_BIT)
            continue;
        if (places_may_be_same(block->place, place))
            vec_push(&freed, entry->key);
        else
            spares_some = true;
    }
    vec_each(address, &freed) {
        remove_block(call, *address);
        if (spares_some)
            emit_reset(call, *address);
    }
    if (!spares_some)
        emit_reset(call, 0);
    vec_free(&freed);
    contexts_follow(&call->state->contexts, call->record->tid, call->site->device_action, place.context, 0);
}

void driver_follow_entry(const struct device_call *call)
{
    enum {
        MAPPED_HANDLE_ARGUMENT = 3
    };
    const struct hw_record *record = call->record;
    enum device_action action = call->site->device_action;
    if (action == DEVICE_RELEASES_HANDLE)
        release_handle(call, record->block.address);
    else if (action == DEVICE_MAPS_HANDLE)
        map_handle(call, record->block.address, call->arguments[MAPPED_HANDLE_ARGUMENT]);
    else if (action == DEVICE_UNMAPS)
        unmap_range(call, record->block.address, record->block.size);
    else if (action >= DEVICE_RESETS_CURRENT && action <= DEVICE_DESTROYS_CONTEXT)
        follow_reset(call);
    else
        contexts_follow(&call->state->contexts, record->tid, action, record->block.address,
                        (uint32_t)record->block.size);
}

void driver_follow_result(const struct device_call *call)
{
    const struct device_request *request = &call->thread->driver_request;
    uint64_t result = call->record->block.address;
    enum device_action action = call->site->device_action;
    if (!result)
        return;
    if (action == DEVICE_CREATES_HANDLE) {
        bool is_on_device = request->number != UINT32_MAX;
        uint64_t key = HANDLE_BIT | ++call->state->handles_created;
        map_put(&call->state->handles, result)->value = key;
        add_block(call, key, is_on_device ? request->size : 0, request->stack,
                  (struct device_place){.has_number = true, .number = request->number});
    } else {
        contexts_follow(&call->state->contexts, call->record->tid, action, result, (uint32_t)request->size);
    }
}
