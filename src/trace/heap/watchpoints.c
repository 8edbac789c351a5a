#include "trace/heap/watchpoints.h"

#include <unistd.h>

void watchpoint_release(struct watchpoint *watchpoint)
{
    vec_each(link, &watchpoint->links)
        close(*link);
    vec_free(&watchpoint->links);
}

static void remove_at(watchpoint_vec *watchpoints, size_t index)
{
    watchpoint_release(&watchpoints->items[index]);
    vec_remove(watchpoints, &watchpoints->items[index]);
}

void watchpoints_remove(watchpoint_vec *watchpoints, uint64_t block)
{
    for (size_t i = watchpoints->count; i--;)
        if (watchpoints->items[i].block == block)
            remove_at(watchpoints, i);
}

void watchpoints_remove_within(watchpoint_vec *watchpoints, uint64_t start, uint64_t size)
{
    for (size_t i = watchpoints->count; i--;)
        if (watchpoints->items[i].block == start ||
            (watchpoints->items[i].is_in_freed_block && watchpoints->items[i].address - start < size))
            remove_at(watchpoints, i);
}

void watchpoints_remove_all(watchpoint_vec *watchpoints)
{
    vec_each(watchpoint, watchpoints)
        watchpoint_release(watchpoint);
    vec_free(watchpoints);
}
