/* The writable mappings that a program has made by calling mmap itself, and not through an allocator. Each
 * counts as one block of the heap profile, and each function here keeps the profile that it is given
 * in step.
 *
 * A library may reserve far more than it ever writes. So a large mapping is *measured*: it counts only with
 * the pages that it has been seen to use. */
#pragma once

#include "model/event.h"
#include "model/profile.h"

struct own_mapping {
    uint64_t start, end;
    uint64_t bytes; /* that it counts with */
    uint32_t stack; /* of the mmap */
    bool is_measured;
    bool has_measurement;
};

/* Zeroed, there are none. */
struct own_mappings {
    VEC(struct own_mapping) sorted; /* by address; none overlap */
    uint64_t bytes;                 /* that all of them count with */
};

/* Applies an EVENT_MMAP. The new mapping replaces whatever it overlaps. */
void own_mappings_add(struct own_mappings *mappings, struct profile *profile, const struct event *event);
/* Applies an EVENT_MAPPING_USE. */
void own_mappings_set_use(struct own_mappings *mappings, struct profile *profile, const struct event *event);
/* Unmaps a range, which may split a mapping in two. A size of 0 reaches to the end of the mapping
 * at `start`. */
void own_mappings_remove(struct own_mappings *mappings, struct profile *profile, uint64_t start,
                         uint64_t size);
/* Whether any mapping has a byte of the range. A size of 0 counts as 1. */
bool own_mappings_overlap(const struct own_mappings *mappings, uint64_t start, uint64_t size);
/* Returns the first that has, or NULL. */
const struct own_mapping *own_mappings_find(const struct own_mappings *mappings, uint64_t start,
                                            uint64_t size);
/* Removes them all. They leave the profile as `end` says. */
void own_mappings_close(struct own_mappings *mappings, struct profile *profile, enum block_end end);
