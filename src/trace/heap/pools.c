#include "trace/heap/pools.h"

#include "arch/processor.h"
#include "model/stack.h"
#include "trace/stacks/record_stack.h"

static const struct pool_function *declared(const struct tracer *tracer, uint32_t row)
{
    const pool_function_vec *pools = tracer->options.pools;
    return pools && row && row <= pools->count ? &pools->items[row - 1] : NULL;
}

static uint64_t in_whole_pages(uint64_t size)
{
    return (size + page_size() - 1) / page_size() * page_size();
}

/* What an allocator maps is in the profile as its blocks, and a thread's stack is no heap. */
static void handle_mapping(struct tracer *tracer, const struct hw_record *record, uint32_t stack)
{
    const struct space *space = tracer_heap(tracer, record->pid).space;
    struct event event = {.type = record->type == HW_POOL_ALLOC ? EVENT_MMAP : EVENT_MUNMAP,
                          .pid = record->pid,
                          .tid = record->tid,
                          .map = {record->block.address, in_whole_pages(record->block.size)}};
    uint32_t caller = stack_caller(tracer->catalog, stack);
    if (record->type == HW_POOL_ALLOC && caller && stack_skip_runtime(tracer->catalog, caller) == caller &&
        !stack_find_role(tracer->catalog, stack, FRAME_ALLOCATOR))
        event.stack = stack;
    else if (record->type == HW_POOL_ALLOC)
        event.type = EVENT_MUNMAP;
    if (event.stack || (record->type != HW_POOL_UNSEEN && space &&
                        own_mappings_overlap(&space->own_mappings, event.map.start, event.map.size)))
        emit(&tracer->emitter, event);
}

void pools_handle_record(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         size_t size)
{
    const struct site_info *site = probes_site(tracer->probes, record->site);
    const struct pool_function *function = declared(tracer, site->pool_row);
    uint32_t stack = record_stack(tracer, tracee, record, size).stack;
    if (site->flags & HW_SITE_MAPPING)
        handle_mapping(tracer, record, stack);
    /* Pools hand out one address for all empty blocks. */
    if (!function || (record->type == HW_POOL_ALLOC && !record->block.size))
        return;
    uint32_t pool = catalog_add_allocator(tracer->catalog, function->pool, 0);
    struct event event = {.pid = record->pid, .tid = record->tid, .stack = stack};
    if (record->type == HW_NOTICE || record->type == HW_POOL_UNSEEN) {
        event.type = EVENT_POOL_UNSEEN;
        event.unseen.allocator = pool;
        event.unseen.effect = function->role == HW_ROLE_UNSEEN ? UNSEEN_RESET : UNSEEN_ANYTHING;
    } else {
        event.type = record->type == HW_POOL_ALLOC  ? EVENT_POOL_ALLOC
                     : record->type == HW_POOL_FREE ? EVENT_POOL_FREE
                                                    : EVENT_POOL_UNDONE;
        event.flags = site->role == HW_ROLE_POOL_REALLOC ? HEAP_REALLOC : 0;
        event.heap.address = record->block.address;
        event.heap.size = record->block.size;
        event.heap.allocator = pool;
    }
    if (event.type == EVENT_POOL_UNSEEN && event.unseen.effect == UNSEEN_ANYTHING)
        emit_blind_spot(&tracer->emitter,
                        "%s ends in a jump to another file, so some blocks of the pool %s are unseen, and "
                        "its frees are not judged",
                        function->symbol, function->pool);
    emit(&tracer->emitter, event);
}

void pools_note_found(struct tracer *tracer, const struct module_file *file)
{
    if (file->binary && !file->problem)
        vec_each(site, &file->binary->sites)
            if (site->pool_row)
                map_put(&tracer->found_pool_rows, site->pool_row)->value = true;
}

void pools_note_missing(struct tracer *tracer)
{
    const struct pool_function *function;
    for (uint32_t row = 1; (function = declared(tracer, row)); row++)
        if (!map_get(&tracer->found_pool_rows, row))
            emit_blind_spot(&tracer->emitter,
                            "%s: %s was not probed, since no loaded file like `%s` defines it as a function "
                            "of its own; `nm` lists a file's symbols",
                            function->place, function->symbol, function->module);
}
