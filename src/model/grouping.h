/* Adding up stacks that a reader takes for one entry. */
#pragma once

#include "model/origin.h"
#include "model/profile.h"

/* All but the last go by a stack's origin. */
enum grouping {
    GROUP_BY_LINE,
    GROUP_BY_FUNCTION,
    GROUP_BY_MODULE,
    GROUP_BY_STACK,
    GROUPINGS,
};

extern const char *const grouping_names[GROUPINGS];

struct entry {
    uint64_t value;
    uint32_t stack; /* of a group: the one with the largest value */
    uint64_t copied, in_use;
    struct amount allocated;
    uint64_t key, largest, stacks; /* these are filled in */
};

typedef VEC(struct entry) entry_vec;

/* Never 0. */
uint64_t stack_group_key(struct catalog *catalog, enum grouping grouping, uint32_t stack);
/* In place. The largest come first, and so many are kept. */
void entries_group(struct catalog *catalog, enum grouping grouping, entry_vec *entries, size_t limit);
entry_vec profile_entries(struct catalog *catalog, enum grouping grouping, const struct profile *profile,
                          enum measure measure, size_t limit);
/* It belongs to the catalog. */
const char *entry_title(struct catalog *catalog, enum grouping grouping, uint32_t stack);
