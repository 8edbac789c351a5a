/* The writable mappings that a program has made itself, as part of the heap profile. */
#pragma once

#include "model/event.h"
#include "model/profile.h"

struct own_mapping {
    uint64_t start, end;
    uint32_t stack;
};

/* Zeroed, there are none. */
struct own_mappings {
    VEC(struct own_mapping) sorted;
    uint64_t bytes;
};

void own_mappings_add(struct own_mappings *mappings, struct profile *profile, const struct event *event);
/* A size of 0 stands for all of the mapping at `start`. */
void own_mappings_remove(struct own_mappings *mappings, struct profile *profile, uint64_t start,
                         uint64_t size);
bool own_mappings_overlap(const struct own_mappings *mappings, uint64_t start, uint64_t size);
void own_mappings_close(struct own_mappings *mappings, struct profile *profile, enum block_end end);
