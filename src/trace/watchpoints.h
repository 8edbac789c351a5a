/* The hardware watchpoints that a process has. */
#pragma once

#include "base/files.h"

struct watchpoint {
    uint64_t block, end;
    uint8_t last_value; /* of the byte at `end` */
    fd_vec links;       /* one for each thread */
};

typedef VEC(struct watchpoint) watchpoint_vec;

void watchpoint_release(struct watchpoint *watchpoint);
void watchpoints_remove(watchpoint_vec *watchpoints, uint64_t block);
void watchpoints_remove_all(watchpoint_vec *watchpoints);
