#include "output/export/device_trace.h"

void device_trace_free(struct device_trace *trace)
{
    vec_free(&trace->actions);
    map_free_with_values(&trace->blocks);
    map_free_with_values(&trace->segments);
}

static struct map *map_for(struct device_trace *trace, enum traced_action_kind kind)
{
    return kind == TRACED_ALLOC || kind == TRACED_FREE ? &trace->blocks : &trace->segments;
}

static void add_allocation(struct map *allocations, struct traced_action action)
{
    struct map_entry *entry = map_put(allocations, action.address);
    if (!entry->pointer)
        entry->pointer = must_alloc(sizeof(action));
    *(struct traced_action *)entry->pointer = action;
}

static void remove_allocation(struct map *allocations, uint64_t address)
{
    free(map_get_pointer(allocations, address));
    map_remove(allocations, address);
}

static void append(struct device_trace *trace, struct traced_action action)
{
    traced_action_vec *actions = &trace->actions;
    if (actions->count == 2 * (size_t)DEVICE_ACTIONS_KEPT) {
        memcpy(actions->items, actions->items + DEVICE_ACTIONS_KEPT, DEVICE_ACTIONS_KEPT * sizeof(action));
        actions->count = DEVICE_ACTIONS_KEPT;
    }
    vec_push(actions, action);
}

/* A block from before the tracing has no allocation to take off. */
static void take_free(struct device_trace *trace, enum traced_action_kind kind, const struct event *event)
{
    const struct traced_action *allocation = map_get_pointer(map_for(trace, kind), event->device.address);
    if (!allocation)
        return;
    append(trace, (struct traced_action){allocation->address, allocation->size, event->time,
                                         allocation->stack, kind});
    remove_allocation(map_for(trace, kind), event->device.address);
}

void device_trace_take(struct device_trace *trace, const struct event *event)
{
    if (event->type == EVENT_DEVICE_REFUSAL) {
        append(trace, (struct traced_action){0, event->device_refusal.size, event->time, event->stack,
                                             TRACED_REFUSAL});
        return;
    }
    /* Memory that the driver knows by a handle has a key with the highest bit in place of an address. */
    if ((int64_t)event->device.address <= 0 || (int64_t)event->device.size < 0)
        return;
    bool is_of_driver = event->flags & DEVICE_OF_DRIVER;
    take_free(trace, is_of_driver ? TRACED_SEGMENT_FREE : TRACED_FREE, event);
    bool is_outside = is_of_driver && !(event->flags & DEVICE_SEGMENT);
    if (event->type == EVENT_DEVICE_FREE || is_outside)
        return;
    struct traced_action action = {event->device.address, event->device.size, event->time, event->stack,
                                   is_of_driver ? TRACED_SEGMENT_ALLOC : TRACED_ALLOC};
    add_allocation(map_for(trace, action.kind), action);
    append(trace, action);
}

void device_trace_return_to_refusal(struct device_trace *trace)
{
    size_t kept = trace->actions.count;
    while (kept && trace->actions.items[kept - 1].kind != TRACED_REFUSAL)
        kept--;
    for (; kept && trace->actions.count > kept; trace->actions.count--) {
        struct traced_action action = trace->actions.items[trace->actions.count - 1];
        if (action.kind == TRACED_ALLOC || action.kind == TRACED_SEGMENT_ALLOC)
            remove_allocation(map_for(trace, action.kind), action.address);
        else
            add_allocation(map_for(trace, action.kind), action);
    }
}

traced_action_vec device_trace_sorted(const struct map *allocations)
{
    traced_action_vec sorted = {0};
    map_each(entry, allocations)
        vec_push(&sorted, *(const struct traced_action *)entry->pointer);
    vec_sort(&sorted, compare_u64);
    return sorted;
}
