/* The memory of each workload over time: whether it grows steadily, and when it will reach its limit. A
 * workload is the processes under one cgroup's limit, or without a limit those of one name in one unit or
 * container. */
#pragma once

#include <stdio.h>

#include "base/map.h"
#include "records.h"

struct workloads {
    struct map by_key;
};

void workloads_free(struct workloads *workloads);
/* Once for each process, and then workloads_end_round(). */
void workloads_count(struct workloads *workloads, const struct hw_process_figures *process,
                     const string_vec *labels);
void workloads_end_round(struct workloads *workloads, uint64_t now, uint64_t window);
/* In Prometheus's text format. */
void workloads_put(const struct workloads *workloads, FILE *out);
