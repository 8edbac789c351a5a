/* A hash index into an array whose items hold their own keys: four bytes a slot, a quarter of what a map
 * would take. The bits that no number needs yet hold some of the hash, so that few wrong items are looked at.
 */
#pragma once

#include "base/memory.h"

struct number_index {
    uint32_t *slots;
    size_t size, count;
    uint32_t number_mask;
};

static inline bool number_index_is_full(const struct number_index *index)
{
    return 4 * index->count >= 3 * index->size;
}

/* Numbers start at 1. */
static inline bool number_index_has_room(const struct number_index *index, size_t number)
{
    return !number_index_is_full(index) && number <= index->number_mask;
}

/* Leaves it empty, with room for more than it had. */
void number_index_renew(struct number_index *index, size_t number);
void number_index_free(struct number_index *index);

/* The next number that may have the hash, or 0. `*at` starts as the hash, and ends at the empty slot. */
static inline uint32_t number_index_next(const struct number_index *index, uint64_t hash, uint64_t *at)
{
    for (uint32_t slot; (slot = index->slots[*at & (index->size - 1)]);) {
        ++*at;
        if (!((slot ^ hash >> 32) & ~index->number_mask))
            return slot & index->number_mask;
    }
    return 0;
}

static inline void number_index_add(struct number_index *index, uint64_t hash, uint32_t number)
{
    uint64_t at = hash;
    while (index->slots[at & (index->size - 1)])
        at++;
    index->slots[at & (index->size - 1)] = number | ((uint32_t)(hash >> 32) & ~index->number_mask);
    index->count++;
}
