/* A function that needs probes, before sites.h has chosen their places. It owns none of what it points to. */
#pragma once

#include "binary/flow.h"

struct wanted_probe {
    struct function function;
    const char *name;          /* for HW_ROLE_UNSEEN */
    enum unseen_effect effect; /* the same */
    enum device_action device_action;
    enum hw_role role;
    const char *arguments;                  /* a letter for each, as in struct heap_function */
    uint8_t first_argument;                 /* how many arguments come before those */
    uint16_t site_flags;                    /* enum hw_site_flag */
    uint32_t pool_row;                      /* as in struct probe_site */
    bool may_throw;                         /* so it must not get a return probe */
    bool zeroes;                            /* as in struct heap_function */
    uint8_t spare_rule;                     /* as in struct hw_site */
    const struct allocator_kind *allocator; /* NULL for a function that is no allocator's */
};

typedef VEC(struct wanted_probe) wanted_vec;

static inline bool is_heap_role(unsigned role)
{
    return role == HW_ROLE_ALLOC || role == HW_ROLE_REALLOC || role == HW_ROLE_FREE;
}

static inline bool is_pool_role(unsigned role)
{
    return role == HW_ROLE_POOL_ALLOC || role == HW_ROLE_POOL_REALLOC || role == HW_ROLE_POOL_FREE;
}

/* A site that reads no register yet. */
static inline struct hw_site plain_site(enum hw_role role, uint16_t flags)
{
    return (struct hw_site){.role = role,
                            .flags = flags,
                            .pointer = HW_NO_REGISTER,
                            .size = HW_NO_REGISTER,
                            .count = HW_NO_REGISTER,
                            .alignment = HW_NO_REGISTER};
}
