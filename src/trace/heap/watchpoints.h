/* The hardware watchpoints that one process has. Each is a perf event in every thread, with our program on
 * it. The processor has only a few, so each has a rank, and a better one can take a worse one's place. */
#pragma once

#include "base/files.h"
#include "probe/kernel.h"

#define WATCHED_WORD 8

/* How likely it is to catch something. */
enum watchpoint_rank {
    RANK_LIKELIEST,
    RANK_LIKELY,
    RANK_LESS_LIKELY,
};

struct watchpoint {
    uint64_t block;   /* that it guards */
    uint64_t address; /* in that block or beside it */
    uint8_t length;   /* 1, or WATCHED_WORD for an aligned word */
    enum watchpoint_rank rank;
    bool is_in_freed_block;
    bool ignores_reads;
    uint64_t serial;     /* a later one has a higher number */
    uint64_t last_value; /* of the word around it */
    fd_vec links;        /* one for each thread. Closing them removes it. */
};

typedef VEC(struct watchpoint) watchpoint_vec;

/* Sets it in each of the threads, and in those that they start. Returns 0, or an errno and sets it in
 * none. */
int watchpoint_set(struct watchpoint *watchpoint, const struct kernel *kernel, const hw_thread_vec *threads);

/* Returns the one that should go if there is no room for another, or NULL if there is room. */
struct watchpoint *watchpoints_find_worst(watchpoint_vec *watchpoints);
/* Removes one. The last takes its place in the vector. */
void watchpoints_remove(watchpoint_vec *watchpoints, struct watchpoint *watchpoint);
void watchpoints_remove_of_block(watchpoint_vec *watchpoints, uint64_t block);
/* For a new block: removes those of an earlier block at its address, and those of freed blocks within it. */
void watchpoints_remove_reused(watchpoint_vec *watchpoints, uint64_t start, uint64_t size);
/* Leaves the vector empty. */
void watchpoints_remove_all(watchpoint_vec *watchpoints);
