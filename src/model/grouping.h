/* Adds up stacks that a reader takes for one and the same, such as all that go through one line of their
 * code.
 *
 * An *entry* is a row of a report. It begins as the numbers of one stack. Grouping merges the entries that
 * have the same *key*. */
#pragma once

#include "model/origin.h"
#include "model/profile.h"

/* All but the last go by the line that origin.h finds in a stack. */
enum grouping {
    GROUP_BY_LINE,
    GROUP_BY_FUNCTION,
    GROUP_BY_MODULE,
    GROUP_BY_STACK,
    GROUPINGS,
};

extern const char *const grouping_names[GROUPINGS];

struct entry {
    uint64_t value;          /* by which entries are ranked */
    uint32_t stack;          /* of a group: the one with the largest value */
    uint64_t copied, in_use; /* bytes; these and `allocated` are only added up */
    struct amount allocated;
    uint64_t first_written, kept; /* the same, for the bytes of stacks with those remarks: see catalog.h */

    /* entries_group() fills in the rest. */
    uint64_t key;
    uint64_t largest; /* the value of `stack` alone */
    uint64_t stacks;  /* how many the group has */
};

typedef VEC(struct entry) entry_vec;

/* Returns the key of the stack's group, which is never 0. */
uint64_t stack_group_key(struct catalog *catalog, enum grouping grouping, uint32_t stack);
/* The same without the folder of the file, for comparing runs that were made in different places. */
uint64_t stack_portable_key(struct catalog *catalog, enum grouping grouping, uint32_t stack);
/* Replaces the entries by their groups, sorts those from the largest value down, and keeps at
 * most `limit`. */
void entries_group(struct catalog *catalog, enum grouping grouping, entry_vec *entries, size_t limit);
/* Groups a profile's sites in that way, and leaves out groups whose measure is 0. The caller frees the
 * vector. */
entry_vec profile_entries(struct catalog *catalog, enum grouping grouping, const struct profile *profile,
                          enum measure measure, size_t limit);
/* Returns the heading for the stack's group. It belongs to the catalog. */
const char *entry_title(struct catalog *catalog, enum grouping grouping, uint32_t stack);
