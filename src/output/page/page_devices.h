/* The memory of devices in the form that the page's devices.js reads. */
#pragma once

#include "model/model.h"
#include "output/json/json_values.h"

/* How each device's memory changed over time. Zeroed, it is empty. */
struct device_histories {
    struct map by_device;               /* by pid and name */
    uint32_t changed_pid, changed_name; /* the device that the previous event was about, or 0 */
};

/* To be called before the model sees the event. */
void device_histories_take(struct device_histories *histories, const struct model *model,
                           const struct event *event);
/* Adds `devices`: the `device` records of the JSON report, each with a `step` in seconds and the series
 * `in_use` and `taken`, which have a number for each step. Frees what the histories hold. */
void page_add_devices(json_object *data, struct device_histories *histories, const struct model *model);
