/* The memory of each workload over time: whether it grows steadily, and when it will reach its limit.
 *
 * A *workload* is the processes under one cgroup's memory limit or, without a limit, those of one name in one
 * unit or container. A *round* is one listing of all processes.
 *
 * Growth is judged by *floors*. The time of --growth-window is cut into quarters, and a quarter's floor is
 * the least memory that the workload had in it. A buffer that comes and goes leaves the floors level, and a
 * single step raises only one. The workload grows steadily if each floor is well above the one before. */
#pragma once

#include <stdio.h>

#include "base/map.h"
#include "records.h"

/* A zeroed one is empty. */
struct workloads {
    struct map by_key;
};

void workloads_free(struct workloads *workloads);
/* Adds a process to its workload for this round. `labels` are as labels_read() gives them. */
void workloads_count(struct workloads *workloads, const struct hw_process_figures *process,
                     const string_vec *labels);
/* Takes each workload's sum as its present size, and forgets those that had no process in this round.
 * `window` is --growth-window. */
void workloads_end_round(struct workloads *workloads, uint64_t now, uint64_t window);
/* Writes the gauges of the most urgent workloads, in Prometheus's text format. */
void workloads_put(const struct workloads *workloads, FILE *out);
