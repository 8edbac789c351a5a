/* An event as a recording and the jsonl export have it: the same few slots, whatever its type. */
#pragma once

#include <stdbool.h>

#include "model/event.h"

enum event_slot {
    SLOT_DETAIL,
    SLOT_OTHER,
    SLOT_ALLOCATOR,
    SLOT_TEXT,
    SLOT_MODULE,
    SLOT_ADDRESS,
    SLOT_SIZE,
    SLOT_EXTRA,
    EVENT_SLOTS,
};

/* Slots that the type does not use are 0. */
void event_to_slots(const struct event *event, uint64_t slots[EVENT_SLOTS]);
/* Fills the union of an event that has its type. Returns false if the detail is none of that type's. */
bool event_from_slots(struct event *event, const uint64_t slots[EVENT_SLOTS]);
