/* The counters of a timeline for the memory of devices: what each pool has allocated and reserved, and what
 * was taken outside it. A zeroed struct has none. */
#pragma once

#include <stdio.h>

#include "model/model.h"

/* One point of a counter. */
struct device_point {
    uint32_t pid;
    uint32_t number; /* of the counter, among all of the timeline's */
    const char *name;
    bool is_first;
    uint64_t time, bytes;
};

struct device_counters {
    void (*put)(FILE *out, const struct device_point *point);
    FILE *out;
    struct map by_device; /* by pid and name */
    uint32_t count;
    uint32_t changed_pid, changed_name; /* the device that the previous event was about, or 0 */
};

/* To be called before the model sees the event. */
void device_counters_take(struct device_counters *counters, const struct model *model,
                          const struct event *event);
/* Writes the last points, and frees what the struct holds. */
void device_counters_finish(struct device_counters *counters, const struct model *model);
