/* Short windows of full tracing, one process at a time, within the budget. */
#pragma once

#include "base/allowance.h"
#include "fleet/budget.h"
#include "fleet/heap_profile.h"
#include "fleet/publisher.h"

struct windows {
    struct publisher *publisher;
    struct budget budget;       /* for what they cost their targets */
    struct allowance allowance; /* for what they cost us */
    struct worker worker;
    uint32_t pid;
    struct turn turn;
    struct heap_profile profile;
};

void windows_free(struct windows *windows);
/* If none is open, and one can be afforded. */
void windows_open_next(struct windows *windows);
/* Deals with one that has ended. Returns whether one is open. */
bool windows_collect(struct windows *windows);
/* What has happened before this time, no window has yet to report. */
uint64_t windows_settled_until(const struct windows *windows);
