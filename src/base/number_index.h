/* A hash index into an array whose items hold their own keys. It takes four bytes a slot, a quarter of what a
 * map would.
 *
 * The index stores only an item's *number*, which starts at 1. The bits of a slot that no number needs yet
 * hold a *tag*, which is part of the item's hash, so that a search looks at few wrong items:
 *
 *     |     tag     |       number       |        0 is an empty slot
 *                    <-- number_mask -->
 *
 * The caller owns the array and compares the keys. The index has no keys and so cannot grow by itself. When
 * it has no room, the caller renews it and adds every item again. A zeroed index has no room. */
#pragma once

#include <assert.h>

#include "base/memory.h"

struct number_index {
    uint32_t *slots;
    size_t size;  /* in slots; a power of two */
    size_t count; /* of those in use */
    uint32_t number_mask;
};

/* Searches get slow beyond three quarters. */
static inline bool number_index_is_full(const struct number_index *index)
{
    return 4 * index->count >= 3 * index->size;
}

/* Whether an item with this number can be added. */
static inline bool number_index_has_room(const struct number_index *index, size_t number)
{
    return !number_index_is_full(index) && number <= index->number_mask;
}

/* Empties the index, and gives it room for what it had and for an item with this number. */
void number_index_renew(struct number_index *index, size_t number);
void number_index_free(struct number_index *index);

/* The low half of a hash chooses the slot, so the tag comes from the high half. */
static inline uint32_t number_index_tag(const struct number_index *index, uint64_t hash)
{
    return (uint32_t)(hash >> 32) & ~index->number_mask;
}

static inline uint32_t *number_index_slot(const struct number_index *index, uint64_t position)
{
    assert(index->size > 0);
    return &index->slots[position & (index->size - 1)];
}

/* Returns the number of the next item that may have this hash, or 0 if there are no more. `*at` keeps the
 * place between calls. Set it to the hash before the first. */
static inline uint32_t number_index_next(const struct number_index *index, uint64_t hash, uint64_t *at)
{
    for (;;) {
        uint32_t slot = *number_index_slot(index, *at);
        if (!slot)
            return 0;
        ++*at;
        if ((slot & ~index->number_mask) == number_index_tag(index, hash))
            return slot & index->number_mask;
    }
}

/* The index must have room. */
static inline void number_index_add(struct number_index *index, uint64_t hash, uint32_t number)
{
    assert(number > 0 && number <= index->number_mask);
    assert(index->count < index->size);
    uint64_t at = hash;
    while (*number_index_slot(index, at))
        at++;
    *number_index_slot(index, at) = number_index_tag(index, hash) | number;
    index->count++;
}
