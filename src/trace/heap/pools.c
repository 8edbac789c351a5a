#include "trace/heap/pools.h"

#include "model/stack.h"
#include "trace/memory/mapping_use.h"
#include "trace/stacks/record_stack.h"

/* A *row* is the place of a function among the declared ones, counted from 1. */
struct pools {
    const pool_function_vec *functions;
    struct map probed_rows;
};

static struct pools *state_of(const struct tracer *tracer)
{
    return tracer->states[ACTIVITY_POOLS];
}

/* Returns NULL if there is no such row. */
static const struct pool_function *function_in_row(const struct tracer *tracer, uint32_t row)
{
    const pool_function_vec *functions = state_of(tracer)->functions;
    if (!functions || row == 0 || row > functions->count)
        return NULL;
    return &functions->items[row - 1];
}

/* What an allocator maps is in the profile as its blocks, and a thread's stack is no heap. */
static bool is_programs_own_mapping(struct catalog *catalog, uint32_t stack)
{
    uint32_t caller = stack_caller(catalog, stack);
    bool is_called_by_program = caller && stack_skip_runtime(catalog, caller) == caller;
    return is_called_by_program && !stack_find_role(catalog, stack, FRAME_ALLOCATOR);
}

static void handle_mapping(struct tracer *tracer, const struct tracee *tracee, const struct hw_record *record,
                           uint32_t stack)
{
    if (record->type == HW_POOL_UNSEEN)
        return;
    struct event event = {.type = EVENT_MUNMAP,
                          .pid = record->pid,
                          .tid = record->tid,
                          .map = {record->block.address, round_up_to_pages(record->block.size)}};
    if (record->type == HW_POOL_ALLOC && is_programs_own_mapping(tracer->catalog, stack)) {
        event.type = EVENT_MMAP;
        event.stack = stack;
        if (event.map.size >= LEAST_MEASURED_MAPPING)
            event.flags = MMAP_MEASURED;
        emit(&tracer->emitter, event);
        return;
    }
    /* Any other call matters only if it ends one of the program's own mappings, or replaces it. */
    const struct space *space = tracee_space(tracer, tracee);
    if (!space || !own_mappings_overlap(&space->own_mappings, event.map.start, event.map.size))
        return;
    mapping_use_before_unmap(tracer, tracee, event.map.start, event.map.size);
    emit(&tracer->emitter, event);
}

static enum event_type block_event_type(const struct hw_record *record)
{
    switch (record->type) {
    case HW_POOL_ALLOC:
        return EVENT_POOL_ALLOC;
    case HW_POOL_FREE:
        return EVENT_POOL_FREE;
    default:
        assert(record->type == HW_POOL_UNDONE);
        return EVENT_POOL_UNDONE;
    }
}

/* For a function that resets the whole pool, or one whose result we could not see. */
static void describe_unseen_call(struct tracer *tracer, const struct pool_function *function, uint32_t pool,
                                 struct event *event)
{
    bool is_reset = function->role == HW_ROLE_UNSEEN;
    event->type = EVENT_POOL_UNSEEN;
    event->unseen.allocator = pool;
    event->unseen.effect = is_reset ? UNSEEN_RESET : UNSEEN_ANYTHING;
    if (!is_reset)
        emit_blind_spot(&tracer->emitter,
                        "%s ends in a jump to another file, so some blocks of the pool %s are unseen, and "
                        "its frees are not judged",
                        function->symbol, function->pool);
}

static void handle_record(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          size_t size)
{
    const struct site_info *site = probes_site(tracer->probes, record->site);
    const struct pool_function *function = function_in_row(tracer, site->pool_row);
    uint32_t stack = record_stack(tracer, tracee, record, size).stack;
    if (site->flags & HW_SITE_MAPPING)
        handle_mapping(tracer, tracee, record, stack);
    /* Pools hand out one address for all empty blocks. */
    bool is_empty_block = record->type == HW_POOL_ALLOC && !record->block.size;
    if (!function || is_empty_block)
        return;

    uint32_t pool = catalog_add_allocator(tracer->catalog, function->pool, 0);
    struct event event = {.pid = record->pid, .tid = record->tid, .stack = stack};
    if (record->type == HW_NOTICE || record->type == HW_POOL_UNSEEN) {
        describe_unseen_call(tracer, function, pool, &event);
    } else {
        event.type = block_event_type(record);
        event.flags = site->role == HW_ROLE_POOL_REALLOC ? HEAP_REALLOC : 0;
        event.heap.address = record->block.address;
        event.heap.size = record->block.size;
        event.heap.allocator = pool;
    }
    emit(&tracer->emitter, event);
}

static void handle_notice(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          size_t size)
{
    if (probes_site(tracer->probes, record->site)->pool_row)
        handle_record(tracer, tracee, record, size);
}

void pools_note_file(struct tracer *tracer, const struct module_file *file)
{
    struct pools *pools = state_of(tracer);
    if (!pools || !file->binary || file->problem)
        return;
    vec_each(site, &file->binary->sites)
        if (site->pool_row)
            map_put(&pools->probed_rows, site->pool_row)->value = true;
}

static void note_missing_functions(struct tracer *tracer)
{
    for (uint32_t row = 1; function_in_row(tracer, row); row++) {
        const struct pool_function *function = function_in_row(tracer, row);
        if (!map_get(&state_of(tracer)->probed_rows, row))
            emit_blind_spot(&tracer->emitter,
                            "%s: %s was not probed, since no loaded file like `%s` defines it as a function "
                            "of its own; `nm` lists a file's symbols",
                            function->place, function->symbol, function->module);
    }
}

static void close_pools(struct tracer *tracer)
{
    map_free(&state_of(tracer)->probed_rows);
}

static const struct activity pools_activity = {
    .id = ACTIVITY_POOLS,
    .state_size = sizeof(struct pools),
    .stop = note_missing_functions,
    .close = close_pools,
    .on_record = {[HW_POOL_ALLOC] = handle_record,
                  [HW_POOL_FREE] = handle_record,
                  [HW_POOL_UNDONE] = handle_record,
                  [HW_POOL_UNSEEN] = handle_record,
                  [HW_NOTICE] = handle_notice},
};

void pools_add(struct tracer *tracer, struct pools_parameters parameters)
{
    struct pools *pools = tracer_add_activity(tracer, &pools_activity);
    pools->functions = parameters.functions;
    tracer->setup.pools = parameters.functions;
    tracer->setup.probes.wants_mappings = parameters.follows_mappings;
}
