/* What all reports of the memory of devices have in common. */
#pragma once

#include "model/model.h"

/* The highest use that is known: the pool's, or else that of what the driver gave. */
uint64_t device_peak_bytes(const struct device *device);
/* The profile that has the lines of the pool's blocks, or else of the driver's. */
const struct profile *device_main_profile(const struct device *device);
/* The model's devices, by their peaks from the highest down. The caller frees the list. */
device_vec devices_by_peak(const struct model *model);
