/* Chooses the process for the next window, and says how many events that window can afford.
 *
 * Each process has an *account*. It earns *credit* at a fixed share of the CPU time that it uses, and a
 * window spends the credit. A window that overruns leaves a debt, so a process that allocates fast waits
 * longer for its next. Times are in nanoseconds, and nothing here reads a clock. */
#pragma once

#include "base/clock.h"
#include "base/map.h"

/* What we take one allocation or free to cost a traced process. The benchmark shows about this much. */
#define EVENT_COST (4 * MICROSECOND)

/* The owner zeroes it and sets `share`. */
struct budget {
    double share;
    struct map accounts; /* by PID */
    uint64_t turns;      /* how many have been given */
};

struct cpu_use {
    uint32_t pid;
    uint64_t start_time; /* tells the process from a later one with its PID */
    uint64_t cpu_time;   /* since it started */
};

/* What a chosen process gets. */
struct turn {
    uint64_t events; /* how many its credit pays for */
    uint64_t period; /* the time since its last turn, for which this window stands */
};

void budget_free(struct budget *budget);
/* Credits each process for the CPU time that it has used since the last update. `uses` has every process that
 * may be sampled, and the accounts of all others are closed. */
void budget_update(struct budget *budget, uint64_t now, const struct cpu_use *uses, size_t count);
/* Among the processes that can afford a window, gives a turn to the one whose last was longest ago. Returns
 * its PID, or 0 if there is none. */
uint32_t budget_choose(struct budget *budget, uint64_t now, struct turn *turn);
/* The process that has just been chosen gets no more turns, and does not count as sampled. */
void budget_exempt(struct budget *budget, uint32_t pid);
/* Charges for a window with so many events. Returns the cost, even if the process has ended meanwhile. */
uint64_t budget_charge(struct budget *budget, uint32_t pid, uint64_t events);
/* How many of the present processes have had a window. */
size_t budget_sampled_count(const struct budget *budget);
