/* The blocks that a framework's pool hands out, its totals, and its refusals. */
#include <stdio.h>

#include "base/text.h"
#include "trace/devices/device_state.h"

/* A pool that is an object in the process. */
struct pool_object {
    uint32_t device; /* a name */
    uint32_t allocator;
    bool has_earlier_blocks; /* it had handed some out before the tracing, and they are not counted yet */
};

/* The totals with which a pool reports. */
struct pool_totals {
    uint64_t allocated, reserved;
    bool is_reserved_known;
};

static const struct device_pool *pool_of(const struct tracer *tracer, uint32_t allocator)
{
    return allocator_kind_of(tracer->catalog, allocator)->device_pool;
}

/* Whether the model has these totals already, and trusts them. `device` may be NULL. */
static bool is_up_to_date(const struct device *device, struct pool_totals totals)
{
    if (!device || !device->allocator || device->is_in_doubt)
        return false;
    bool has_same_reserve =
        device->reserved == totals.reserved && device->is_reserved_known == totals.is_reserved_known;
    return has_same_reserve && device->allocated == totals.allocated;
}

/* The model adds up blocks by itself, so this sends nothing for most calls. */
static void correct_totals(struct tracer *tracer, const struct tracee *tracee, uint32_t name,
                           uint32_t allocator, struct pool_totals totals)
{
    const struct device *device = tracee_device(tracer, tracee, name);
    if (is_up_to_date(device, totals))
        return;
    struct device corrected = {.name = name,
                               .allocator = allocator,
                               .allocated = totals.allocated,
                               .reserved = totals.reserved,
                               .is_reserved_known = totals.is_reserved_known};
    tracee_emit(tracer, tracee, device_totals_to_event(&corrected));
}

static struct step_question step_question(const struct device_call *call, uint32_t stack)
{
    return (struct step_question){.catalog = call->tracer->catalog,
                                  .pool = pool_of(call->tracer, call->site->allocator),
                                  .tid = call->record->tid,
                                  .stack = stack,
                                  .is_in_python = call->tracee->examined.python.setting != 0};
}

static void emit_block(const struct device_call *call, enum event_type type, uint32_t device,
                       uint64_t address, uint64_t size, uint32_t stack)
{
    struct step_place place = {0};
    if (type == EVENT_DEVICE_ALLOC)
        place = steps_place_block(&call->state->steps, step_question(call, stack), device);
    emit(&call->tracer->emitter, (struct event){.type = type,
                                                .flags = place.flags,
                                                .pid = call->record->pid,
                                                .tid = call->record->tid,
                                                .stack = place.stack,
                                                .device.address = address,
                                                .device.size = size,
                                                .device.name = device,
                                                .device.allocator = call->site->allocator});
}

static void emit_refusal(const struct device_call *call, uint32_t device, uint32_t stack)
{
    stack = steps_complete_stack(&call->state->steps, step_question(call, stack));
    emit(&call->tracer->emitter, (struct event){.type = EVENT_DEVICE_REFUSAL,
                                                .pid = call->record->pid,
                                                .tid = call->record->tid,
                                                .stack = stack,
                                                .device_refusal.size = call->record->block.size,
                                                .device_refusal.capacity = call->thread->capacity,
                                                .device_refusal.name = device,
                                                .device_refusal.allocator = call->site->allocator});
    call->thread->capacity = 0;
    call->state->refused_device = device;
    call->state->refused_at = tracer_now(call->tracer);
    pool_name_holder(call, device);
}

/* ---- A pool that reports ---- */

/* `arguments` are those from the totals on. Returns the device's name, or 0 for host memory. */
static uint32_t read_report(const struct device_call *call, const __u64 *arguments,
                            struct pool_totals *totals)
{
    char name[DEVICE_NAME_SIZE];
    if (!pool_of(call->tracer, call->site->allocator)->name_device(arguments[2], name))
        return 0;
    *totals = (struct pool_totals){arguments[0], arguments[1], .is_reserved_known = true};
    return catalog_add_text(call->tracer->catalog, name);
}

/* A pool allocates on the thread's current device, whose number ends its name. */
static void learn_current_device(const struct device_call *call, uint32_t device)
{
    const char *colon = strrchr(catalog_text(call->tracer->catalog, device), ':');
    long number;
    if (colon && text_parse_integer(colon + 1, 0, INT32_MAX, &number))
        contexts_learn_number(&call->state->contexts, call->record->tid, (uint32_t)number);
}

static void follow_reported_block(const struct device_call *call)
{
    const struct hw_record *record = call->record;
    struct pool_totals totals;
    uint32_t device = read_report(call, call->arguments + 2, &totals);
    if (!device || !record->block.address || !record->block.size)
        return;
    if ((int64_t)record->block.size < 0) {
        /* A forked child frees its copies of its parent's tensors, and has nothing on the device. */
        if (call->tracee->examined.fork.is_forked && !tracee_device(call->tracer, call->tracee, device))
            return;
        totals.allocated -= record->block.size;
        correct_totals(call->tracer, call->tracee, device, call->site->allocator, totals);
        emit_block(call, EVENT_DEVICE_FREE, device, record->block.address, -record->block.size, 0);
        return;
    }
    learn_current_device(call, device);
    driver_report_held_back(call->tracer, call->tracee, call->thread, device);
    totals.allocated = excess_over(totals.allocated, record->block.size);
    correct_totals(call->tracer, call->tracee, device, call->site->allocator, totals);
    emit_block(call, EVENT_DEVICE_ALLOC, device, record->block.address, record->block.size, call->stack);
}

static void follow_reported_refusal(const struct device_call *call)
{
    struct pool_totals totals;
    uint32_t device = read_report(call, call->arguments + 1, &totals);
    if (!device)
        return;
    driver_report_held_back(call->tracer, call->tracee, call->thread, device);
    correct_totals(call->tracer, call->tracee, device, call->site->allocator, totals);
    emit_refusal(call, device, call->stack);
}

/* ---- A pool that is an object ---- */

static struct pool_description describe_object(struct tracer *tracer, const struct tracee *tracee,
                                               uint32_t tid, uint32_t allocator, uint64_t address)
{
    uint64_t words[POOL_OBJECT_SIZE / sizeof(uint64_t)];
    struct target memory = tracee_target(tracer, tracee, tid);
    /* The object may be smaller, and lie at the end of its mapping. */
    size_t count = 0;
    while (count < COUNT_OF(words) &&
           target_read(&memory, address + count * sizeof(*words), &words[count], sizeof(*words)))
        count++;
    target_close(&memory);
    return pool_of(tracer, allocator)->describe(words, count, address);
}

/* Blocks come and go while the object is read, and it counts their padding. So its `allocated` is taken only
 * to learn how much came before the tracing, and from then on only to lower that. */
static void take_totals(struct tracer *tracer, const struct tracee *tracee, struct pool_object *object,
                        const struct pool_description *description)
{
    const struct device *device = tracee_device(tracer, tracee, object->device);
    struct pool_totals totals = {device ? device->allocated : 0, description->reserved,
                                 description->has_totals};
    if (!description->has_totals && device)
        return;
    uint64_t followed = device ? device->pool.profile.live.bytes : 0;
    if (description->has_totals && (object->has_earlier_blocks || description->allocated < totals.allocated))
        totals.allocated = MAX(description->allocated, followed);
    /* Our own figure must not be what confirms our blocks. */
    if (device && device->is_in_doubt)
        totals.allocated = description->allocated;
    object->has_earlier_blocks &= !description->has_totals;
    correct_totals(tracer, tracee, object->device, object->allocator, totals);
}

static struct pool_object *find_object(const struct device_call *call, uint64_t address)
{
    struct map_entry *entry = map_put(&call->state->pools, address);
    if (entry->pointer)
        return entry->pointer;
    uint32_t allocator = call->site->allocator;
    struct pool_description description =
        describe_object(call->tracer, call->tracee, call->record->tid, allocator, address);
    if (!*description.device)
        snprintf(description.device, sizeof(description.device), "%s-pool-%zu",
                 catalog_allocator_name(call->tracer->catalog, allocator), call->state->pools.count);
    struct pool_object *object = must_alloc(sizeof(*object));
    *object = (struct pool_object){.device = catalog_add_text(call->tracer->catalog, description.device),
                                   .allocator = allocator};
    entry->pointer = object;
    /* The process has run on since this record, so its earlier blocks are counted when we have caught up. */
    take_totals(call->tracer, call->tracee, object, &description);
    object->has_earlier_blocks = call->tracee->was_found_running;
    return object;
}

static void read_totals_of(struct tracer *tracer, const struct tracee *tracee, uint64_t address,
                           struct pool_object *object)
{
    struct pool_description description =
        describe_object(tracer, tracee, tracee->pid, object->allocator, address);
    take_totals(tracer, tracee, object, &description);
}

void pools_read_totals(struct tracer *tracer, struct tracee *tracee)
{
    map_each(entry, &device_state_of(tracee)->pools)
        read_totals_of(tracer, tracee, entry->key, entry->pointer);
}

static void follow_call_of_object(const struct device_call *call)
{
    uint64_t address = call->record->block.address;
    if (!address)
        return;
    struct pool_object *object = find_object(call, address);
    if (call->site->device_action == DEVICE_POOL_REFUSES) {
        read_totals_of(call->tracer, call->tracee, address, object);
        /* The stack of the request is the one that the same line's blocks have. */
        const struct device_request *request = &call->thread->pool_request;
        emit_refusal(call, object->device, request->site ? request->stack : call->stack);
    } else if (call->arguments[1]) {
        emit_block(call, EVENT_DEVICE_FREE, object->device, call->arguments[1], 0, 0);
    }
}

void pool_follow_result(const struct device_call *call)
{
    const struct device_request *request = &call->thread->pool_request;
    uint64_t block = call->record->block.address;
    if (!request->pointer)
        return;
    const struct pool_object *object = find_object(call, request->pointer);
    driver_report_held_back(call->tracer, call->tracee, call->thread, object->device);
    uint64_t granule = pool_of(call->tracer, object->allocator)->granule;
    uint64_t size = (request->size + granule - 1) / granule * granule;
    if (block && size)
        emit_block(call, EVENT_DEVICE_ALLOC, object->device, block, size, request->stack);
}

void pool_follow_entry(const struct device_call *call)
{
    if (call->site->device_action == DEVICE_POOL_REPORTS_BLOCK)
        follow_reported_block(call);
    else if (call->site->device_action == DEVICE_POOL_REPORTS_REFUSAL)
        follow_reported_refusal(call);
    else
        follow_call_of_object(call);
}
