/* A window is a short sample of full tracing. There is one at a time, of one process, and a worker does it.
 * Its findings go to the publisher, and its events into the heap profile. */
#pragma once

#include "base/allowance.h"
#include "fleet/budget.h"
#include "fleet/heap_profile.h"
#include "fleet/publisher.h"

/* The owner zeroes it, and sets the publisher and the two limits. */
struct windows {
    struct publisher *publisher;
    struct budget budget;       /* limits what windows cost their targets */
    struct allowance allowance; /* limits the CPU time of their workers */
    struct heap_profile profile;

    /* The open window. There is none without a worker. */
    struct worker worker;
    uint32_t target_pid;
    struct turn turn;
};

/* No window may be open. */
void windows_free(struct windows *windows);
/* Opens a window, unless one is open or none can be afforded. */
void windows_open_next(struct windows *windows);
/* If the open window has ended, takes its results and charges for it. Returns whether one is still open. */
bool windows_collect(struct windows *windows);
/* Windows have reported all that happened before this time. */
uint64_t windows_reported_until(const struct windows *windows);
