#include "trace/watchpoints.h"

#include <unistd.h>

void watchpoint_release(struct watchpoint *watchpoint)
{
    vec_each(link, &watchpoint->links)
        close(*link);
    vec_free(&watchpoint->links);
}

void watchpoints_remove(watchpoint_vec *watchpoints, uint64_t block)
{
    vec_each(watchpoint, watchpoints) {
        if (watchpoint->block == block) {
            watchpoint_release(watchpoint);
            vec_remove(watchpoints, watchpoint);
            return;
        }
    }
}

void watchpoints_remove_all(watchpoint_vec *watchpoints)
{
    vec_each(watchpoint, watchpoints)
        watchpoint_release(watchpoint);
    vec_free(watchpoints);
}
