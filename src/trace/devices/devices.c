#include "trace/devices/devices.h"

#include "trace/devices/device_state.h"
#include "trace/stacks/record_stack.h"

/* A pool uses a segment at once. What is held back for longer was no segment. */
#define LONGEST_HOLD_BACK SECOND
#define TOTALS_INTERVAL (250 * MILLISECOND)

struct devices {
    uint64_t next_totals; /* the time at which the pools' objects are read again */
};

static struct device_thread *thread_of(struct device_state *state, uint32_t tid)
{
    struct map_entry *entry = map_put(&state->threads, tid);
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(struct device_thread));
    return entry->pointer;
}

static struct device_call begin_call(struct tracer *tracer, struct tracee *tracee,
                                     const struct hw_record *record)
{
    struct device_state *state = device_state_of(tracee);
    state->contexts.has_seen_all = !tracee->was_found_running;
    return (struct device_call){.tracer = tracer,
                                .tracee = tracee,
                                .state = state,
                                .thread = thread_of(state, record->tid),
                                .record = record,
                                .site = probes_site(tracer->probes, record->site)};
}

/* The parsing helper is not trusted to have paired a site's action with the right allocator. */
static bool is_call_of_pool(const struct device_call *call)
{
    const struct device_pool *pool =
        allocator_kind_of(call->tracer->catalog, call->site->allocator)->device_pool;
    enum device_action action = call->site->device_action;
    if (!pool || action < DEVICE_POOL_REPORTS_BLOCK)
        return false;
    return action < DEVICE_POOL_ALLOCATES ? pool->name_device != NULL : pool->describe != NULL;
}

static struct device_request *request_of(const struct device_call *call)
{
    return is_call_of_pool(call) ? &call->thread->pool_request : &call->thread->driver_request;
}

/* The properties of new memory say where it is to lie: a type of place, and then a number. Returns UINT32_MAX
 * unless that is a device. */
static uint32_t number_in_properties(const struct hw_device_call *tail)
{
    enum {
        PLACE_TYPE = 2,
        PLACE_NUMBER = 3,
        PLACE_IS_DEVICE = 1
    };
    return tail->properties[PLACE_TYPE] == PLACE_IS_DEVICE ? tail->properties[PLACE_NUMBER] : UINT32_MAX;
}

static void handle_entry(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         size_t size)
{
    if (size < sizeof(*record) + sizeof(struct hw_device_call))
        return;
    const struct hw_device_call *tail = (const struct hw_device_call *)(record + 1);
    struct device_call call = begin_call(tracer, tracee, record);
    call.arguments = tail->arguments;
    if (record->stack_hash)
        call.stack = record_stack(tracer, tracee, record, size).stack;

    if (call.site->role == HW_ROLE_DEVICE_REQUEST)
        *request_of(&call) = (struct device_request){.site = record->site,
                                                     .stack = call.stack,
                                                     .pointer = record->block.address,
                                                     .size = record->block.size,
                                                     .number = number_in_properties(tail)};
    else if (is_call_of_pool(&call))
        pool_follow_entry(&call);
    else
        driver_follow_entry(&call);
}

static void handle_result(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          size_t size)
{
    (void)size;
    struct device_call call = begin_call(tracer, tracee, record);
    /* This one needs no request, whose place an inner call that starts the driver may have taken. */
    if (call.site->device_action == DEVICE_TELLS_CAPACITY) {
        call.thread->capacity = record->block.address;
        return;
    }
    struct device_request *request = request_of(&call);
    if (request->site != record->site)
        return;
    if (is_call_of_pool(&call))
        pool_follow_result(&call);
    else
        driver_follow_result(&call);
    request->site = 0;
}

static void handle_heap_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    if (!probes_site(tracer->probes, record->site)->traits.is_device)
        return;
    struct device_call call = begin_call(tracer, tracee, record);
    if (record->type == HW_FREE) {
        driver_follow_free(&call);
        return;
    }
    call.stack = record_stack(tracer, tracee, record, size).stack;
    driver_follow_allocation(&call);
}

static void free_thread(struct device_thread *thread)
{
    vec_free(&thread->held_back);
    free(thread);
}

static void handle_thread_exit(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                               size_t size)
{
    (void)size;
    struct device_state *state = device_state_of(tracee);
    struct device_thread *thread = map_get_pointer(&state->threads, record->tid);
    if (!thread)
        return;
    driver_report_held_back(tracer, tracee, thread, 0);
    free_thread(thread);
    map_remove(&state->threads, record->tid);
    contexts_forget_thread(&state->contexts, record->tid);
}

/* Reports what was last added to at that time or earlier. */
static void release_held_back(struct tracer *tracer, struct tracee *tracee, uint64_t time)
{
    map_each(entry, &device_state_of(tracee)->threads) {
        struct device_thread *thread = entry->pointer;
        if (thread->held_back_at <= time)
            driver_report_held_back(tracer, tracee, thread, 0);
    }
}

/* A detector runs only on events, and a process that hangs after a refusal may cause none. */
static void prompt_verdict(struct tracer *tracer, struct tracee *tracee)
{
    struct device_state *state = device_state_of(tracee);
    if (!state->refused_device || tracer_now(tracer) < state->refused_at + DEVICE_REFUSAL_PATIENCE)
        return;
    const struct device *device = tracee_device(tracer, tracee, state->refused_device);
    state->refused_device = 0;
    /* These totals are our own, so they must not be taken to confirm blocks that are in doubt. */
    if (device && !device->is_in_doubt)
        tracee_emit(tracer, tracee, device_totals_to_event(device));
}

static void caught_up(struct tracer *tracer)
{
    struct devices *devices = tracer->states[ACTIVITY_DEVICES];
    uint64_t now = tracer_now(tracer);
    if (now < devices->next_totals)
        return;
    devices->next_totals = now + TOTALS_INTERVAL;
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        release_held_back(tracer, tracee, excess_over(now, LONGEST_HOLD_BACK));
        pools_read_totals(tracer, tracee);
        prompt_verdict(tracer, tracee);
    }
}

static void finish_process(struct tracer *tracer, struct tracee *tracee)
{
    release_held_back(tracer, tracee, UINT64_MAX);
}

static void finish_session(struct tracer *tracer)
{
    map_each(entry, &tracer->tracees) {
        finish_process(tracer, entry->pointer);
        pools_read_totals(tracer, entry->pointer);
    }
}

static void forget_program(struct tracee *tracee)
{
    struct device_state *state = device_state_of(tracee);
    contexts_free(&state->contexts);
    map_each(entry, &state->threads)
        free_thread(entry->pointer);
    map_free(&state->threads);
    map_free_with_values(&state->driver_blocks);
    map_free(&state->handles);
    map_free(&state->mapped_handles);
    map_free_with_values(&state->pools);
    steps_free(&state->steps);
}

static const struct activity devices_activity = {
    .id = ACTIVITY_DEVICES,
    .state_size = sizeof(struct devices),
    .process_state_size = sizeof(struct device_state),
    .caught_up = caught_up,
    .stop = finish_session,
    .on_record = {[HW_DEVICE_CALL] = handle_entry,
                  [HW_DEVICE_RESULT] = handle_result,
                  [HW_ALLOC] = handle_heap_call,
                  [HW_FREE] = handle_heap_call,
                  [HW_THREAD_EXIT] = handle_thread_exit},
    .process_ends = finish_process,
    .forget_program = forget_program,
};

void devices_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &devices_activity);
}
