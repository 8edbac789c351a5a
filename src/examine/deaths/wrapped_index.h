/* Finds out whether a wild address is an element of an array, reached by a 32-bit index that has wrapped.
 *
 * Such an address is off by 2^32 elements. A signed index that passes 2^31 turns negative, and leads that far
 * below the element that was meant. An unsigned one that goes below 0 leads that far above:
 *
 *     fault + 2^32 elements = the array's base + an index from 2^31 to 2^32
 *     fault - 2^32 elements = the array's base - a small index
 *
 * Among large blocks a stale pointer may fit that by chance. So the base must be in one of the thread's
 * registers, and in the same live block or mapping as the element that was meant. */
#pragma once

#include "model/model.h"
#include "target/target.h"

struct wild_access {
    uint64_t address;
    const __u64 *registers;
    const struct space *space;     /* NULL if the model has none */
    const struct area_list *areas; /* those that are known, in any order */
};

/* Returns an EVENT_WRAPPED_INDEX without a pid or a tid through `wrap`, and whether there is one. */
bool wrapped_index_find(const struct wild_access *access, struct event *wrap);
