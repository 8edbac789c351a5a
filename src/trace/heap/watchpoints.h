/* The hardware watchpoints that a process has. */
#pragma once

#include "base/files.h"

struct watchpoint {
    uint64_t block, address;
    uint8_t length; /* 1, or 8 for an aligned word */
    uint8_t rank;   /* the lower, the likelier to catch something */
    bool is_in_freed_block;
    uint64_t turn;       /* when it was set */
    uint64_t last_value; /* of the word around it */
    fd_vec links;        /* one for each thread */
};

typedef VEC(struct watchpoint) watchpoint_vec;

void watchpoint_release(struct watchpoint *watchpoint);
void watchpoints_remove(watchpoint_vec *watchpoints, uint64_t block);
/* Those in freed blocks whose memory a new one has got. */
void watchpoints_remove_within(watchpoint_vec *watchpoints, uint64_t start, uint64_t size);
void watchpoints_remove_all(watchpoint_vec *watchpoints);
