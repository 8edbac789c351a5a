/* Whose turn it is for a window of full tracing, and how many events it can afford.
 *
 * A process earns a share of the CPU time that it uses, and a window spends that. One that overruns leaves
 * a debt, so a hot process waits longer for its next. */
#pragma once

#include "base/clock.h"
#include "base/map.h"

/* What we take an event to cost its process: about what the benchmark shows. */
#define EVENT_COST (4 * MICROSECOND)

struct budget {
    double share;
    struct map accounts; /* by pid */
    uint64_t turns;
};

struct cpu_use {
    uint32_t pid;
    uint64_t start_time; /* tells a reused pid */
    uint64_t cpu_time;
};

struct turn {
    uint64_t events; /* that it can afford */
    uint64_t period; /* since its last */
};

void budget_free(struct budget *budget);
/* With every process that may be sampled. The others are forgotten. */
void budget_update(struct budget *budget, uint64_t now, const struct cpu_use *uses, size_t count);
/* The process that has waited longest among those that can afford a window, or 0. */
uint32_t budget_choose(struct budget *budget, uint64_t now, struct turn *turn);
/* It gets no more turns. */
void budget_exempt(struct budget *budget, uint32_t pid);
/* Returns the cost. */
uint64_t budget_charge(struct budget *budget, uint32_t pid, uint64_t events);
size_t budget_sampled_count(const struct budget *budget);
