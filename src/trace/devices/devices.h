/* The activity that follows the memory of devices, such as GPUs: what a framework's pool hands out or
 * refuses, and what the process takes from the driver. allocators/devices.h has the terms. */
#pragma once

#include "trace/tracer.h"

void devices_add(struct tracer *tracer);
