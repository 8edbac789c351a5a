/* An event as a recording and the jsonl export have it: the same few numbers, called *slots*, whatever its
 * type.
 *
 * A table says which member of the event's union goes into which slot. So the code that writes and reads
 * events needs no case for each type, and knows from the slot alone which numbers are ids in the catalog. */
#pragma once

#include <stdbool.h>

#include "model/event.h"

enum event_slot {
    SLOT_DETAIL,    /* a value of a small enumeration, such as enum api */
    SLOT_OTHER,     /* mostly another process or thread */
    SLOT_ALLOCATOR, /* these three are ids in the catalog */
    SLOT_TEXT,
    SLOT_MODULE,
    SLOT_ADDRESS, /* these three hold any number, though mostly what their names say */
    SLOT_SIZE,
    SLOT_EXTRA,
    EVENT_SLOTS,
};

/* Fills every slot. Those that the type does not use are 0. */
void event_to_slots(const struct event *event, uint64_t slots[EVENT_SLOTS]);
/* Fills the union of an event that has its type. Returns false if the detail is out of that type's range. */
bool event_from_slots(struct event *event, const uint64_t slots[EVENT_SLOTS]);
