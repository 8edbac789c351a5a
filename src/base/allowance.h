/* A share of the time for some kind of work. What is not used is saved, up to a limit. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"

struct allowance {
    double share; /* of one processor */
    uint64_t most_saved;
    uint64_t paid_until; /* by the clock: when all that was spent will have been earned back */
};

static inline void allowance_spend(struct allowance *allowance, uint64_t cost)
{
    uint64_t now = clock_now();
    if (allowance->share > 0)
        allowance->paid_until = MAX(allowance->paid_until, now) + (uint64_t)((double)cost / allowance->share);
}

static inline bool allowance_has_room(const struct allowance *allowance)
{
    return allowance->share > 0 && (double)(int64_t)(allowance->paid_until - clock_now()) * allowance->share <
                                       (double)allowance->most_saved;
}
