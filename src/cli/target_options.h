/* Finds the processes and the cgroup that the command line names. Each function logs what is wrong. */
#pragma once

#include "cli/options.h"

/* Appends the operands to the empty `pids`, or with --container that container's first processes. A thread's
 * ID gives its process, and a name gives one process or the ranks of one job. It does not check that a PID
 * exists. The caller frees `pids` either way. */
bool options_find_pids(const struct options *options, u32_vec *pids);
/* The directory of --cgroup, from malloc, or NULL if there is no such cgroup. */
char *options_find_cgroup(const struct options *options);
