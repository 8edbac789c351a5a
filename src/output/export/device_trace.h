/* The latest actions of one pool on one device, and the blocks and segments that are left after them. A
 * zeroed trace is empty. */
#pragma once

#include "base/map.h"
#include "model/event.h"

/* A trace keeps at least so many actions, and at most twice as many. */
#define DEVICE_ACTIONS_KEPT 100000

enum traced_action_kind {
    TRACED_ALLOC,
    TRACED_FREE,
    TRACED_SEGMENT_ALLOC,
    TRACED_SEGMENT_FREE,
    TRACED_REFUSAL,
};

/* A free has the size and the stack of its allocation. */
struct traced_action {
    uint64_t address, size, time;
    uint32_t stack;
    enum traced_action_kind kind;
};

typedef VEC(struct traced_action) traced_action_vec;

struct device_trace {
    traced_action_vec actions;
    struct map blocks, segments; /* by address: the action that allocated it */
};

void device_trace_free(struct device_trace *trace);
/* For an EVENT_DEVICE_ALLOC, an EVENT_DEVICE_FREE or an EVENT_DEVICE_REFUSAL of the device. */
void device_trace_take(struct device_trace *trace, const struct event *event);
/* Takes back all that came after the latest refusal, if the trace still has that. */
void device_trace_return_to_refusal(struct device_trace *trace);
/* Returns the values of `blocks` or `segments` in the order of their addresses. The caller frees the list. */
traced_action_vec device_trace_sorted(const struct map *allocations);
