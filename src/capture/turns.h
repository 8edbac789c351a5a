/* Tracers on one host take turns at adding probes and removing them.
 *
 * The kernel removes a probe under a global mutex, and meanwhile waits for every thread that is inside any
 * probe. If one tracer holds a thread while it needs that mutex to probe a new library, another's removal
 * blocks both until the hold times out. So a tracer claims a shared lock while it is likely to meet new
 * files, and a janitor waits for the claims to end. All waits are bounded. */
#pragma once

#include "base/memory.h"

struct turns {
    int gate; /* a waiting janitor keeps newcomers out, so that it cannot starve */
    int lock;
    uint64_t claimed_at, claimed_until; /* 0 if there is no claim */
};

struct turns turns_open(int tracefs);
void turns_close(struct turns *turns);
/* Starts or prolongs a claim. Without `may_wait` it can fail silently. */
void turns_claim(struct turns *turns, bool may_wait);
void turns_expire(struct turns *turns);
/* For a janitor, until turns_close(). */
void turns_take_exclusive(const struct turns *turns);
