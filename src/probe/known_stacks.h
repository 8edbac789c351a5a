/* How much of BPF's table of known stacks is in use. Most stacks recur soon or never, and a table that fits
 * the processor's cache is much quicker to search. So it starts small. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct known_stacks {
    uint32_t buckets;
    uint32_t sent, repeated; /* stacks, since the size was last judged */
};

/* For each stack that BPF has sent whole. The table grows if a quarter of them, over as many as it holds, had
 * come before. Returns whether it did. */
bool known_stacks_count(struct known_stacks *table, bool is_repeated);
