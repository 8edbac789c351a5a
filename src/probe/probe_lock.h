/* Tracers on one host take turns at adding probes and removing them.
 *
 * The kernel removes a probe under a global mutex, and meanwhile waits for every thread that is inside any
 * probe. If one tracer has paused a thread while it needs that mutex to probe a new library, another's
 * removal blocks both until the pause times out. So a tracer claims a shared lock while it is likely to meet
 * new files, and a cleanup helper waits for the claims to end. All waits are bounded.
 *
 * There are two locks, both taken with flock() on files of tracefs: the *lock* itself, and a *gate* before
 * it. Cleanup helpers share the gate, from when they begin to wait until they are done, and a new tracer must
 * pass it. So all pending removals go together, and then all new tracers. If they alternated one by one,
 * each removal would have to wait out another claim. */
#pragma once

#include "base/memory.h"

struct probe_lock {
    int gate; /* a waiting cleanup helper keeps newcomers out, so that it cannot starve */
    int lock;
    uint64_t claimed_at, claimed_until; /* 0 if there is no claim */
};

/* A lock whose files cannot be opened never makes anybody wait. */
struct probe_lock probe_lock_open(int tracefs);
/* Gives up any claim, and the gate. It may be called again. */
void probe_lock_close(struct probe_lock *probe_lock);
/* For a tracer. Starts a claim, or prolongs it by a short time. Without `may_wait` it passes by the gate, and
 * goes without a claim if the lock is not free at once. */
void probe_lock_claim(struct probe_lock *probe_lock, bool may_wait);
/* Ends the claim if its time is up. */
void probe_lock_expire(struct probe_lock *probe_lock);
/* For a cleanup helper. Waits for the claims to end, and keeps new tracers out until probe_lock_close(). */
void probe_lock_begin_removal(const struct probe_lock *probe_lock);
