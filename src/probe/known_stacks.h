/* Decides how much of BPF's table of known stacks is in use.
 *
 * BPF sends a stack that is in the table as a hash, and any other whole. Most stacks recur soon or never, and
 * a table that fits the processor's cache is much quicker to search. So it starts small, and grows only when
 * many stacks are being sent whole for a second time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct known_stacks {
    uint32_t buckets;  /* in use; a power of two */
    uint32_t sent;     /* stacks that have come whole since the size was last judged */
    uint32_t repeated; /* those among them that had come before */
};

/* Counts a stack that BPF has sent whole. The size is judged after as many as the table holds, and grows if
 * over a quarter of them were repeated. Returns whether it has grown. */
bool known_stacks_count(struct known_stacks *table, bool is_repeated);
