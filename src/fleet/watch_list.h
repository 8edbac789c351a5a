/* Which processes the agent watches. It is a cache of the filter's answers, each of which takes several reads
 * in /proc. */
#pragma once

#include "base/map.h"
#include "fleet/filter.h"
#include "probe/kernel.h"

/* A zeroed one is empty. */
struct watch_list {
    struct map answers; /* by PID */
    uint32_t updates;
};

/* Leaves it empty, and fit for use. */
void watch_list_free(struct watch_list *list);
/* Takes every process in the agent's scope, and removes from `processes` those that are not watched. The list
 * forgets any process that was not among them. */
void watch_list_update(struct watch_list *list, const struct filter *filter, process_figures_vec *processes);
/* Also true of a process that has started since the last update, if the filter accepts it. */
bool watch_list_has(const struct watch_list *list, const struct filter *filter, uint32_t pid);
