/* Limits some kind of work to a share of one processor's time. It is a token bucket: each moment earns that
 * share of itself, and work spends it. Work that costs more than has been earned runs up a debt, and must
 * stop while the debt is at its limit. So a short burst is allowed, but the average keeps to the share.
 *
 * Times are in nanoseconds. The caller owns the struct, and sets its first two members. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"

struct allowance {
    double share;        /* of one processor; 0 allows no work */
    uint64_t most_saved; /* the limit: how much may be spent at once after a long rest */
    uint64_t paid_until; /* by clock_now(): when all that was spent will have been earned back */
};

/* Charges for work that has been done. */
static inline void allowance_spend(struct allowance *allowance, uint64_t cost)
{
    if (allowance->share <= 0)
        return;
    uint64_t now = clock_now();
    uint64_t time_to_earn = (uint64_t)((double)cost / allowance->share);
    allowance->paid_until = MAX(allowance->paid_until, now) + time_to_earn;
}

/* Whether more work may start now. */
static inline bool allowance_has_room(const struct allowance *allowance)
{
    if (allowance->share <= 0)
        return false;
    int64_t time_until_paid = (int64_t)(allowance->paid_until - clock_now());
    double debt = (double)time_until_paid * allowance->share;
    return debt < (double)allowance->most_saved;
}
