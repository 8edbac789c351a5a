/* A function that needs probes, before their places are chosen. */
#pragma once

#include "binary/flow.h"

struct wanted_probe {
    struct function function;
    const char *name;
    enum unseen_effect effect;
    enum hw_role role;
    const char *arguments; /* as in struct heap_function */
    uint8_t first_argument;
    uint16_t site_flags;
    uint32_t pool_row;
    bool may_throw;
    const struct allocator_kind *allocator;
};

typedef VEC(struct wanted_probe) wanted_vec;

static inline struct hw_site plain_site(enum hw_role role, uint16_t flags)
{
    return (struct hw_site){.role = role,
                            .flags = flags,
                            .pointer = HW_NO_REGISTER,
                            .size = HW_NO_REGISTER,
                            .count = HW_NO_REGISTER,
                            .alignment = HW_NO_REGISTER};
}
