/* The part of apply.h that keeps the devices of processes. */
#pragma once

#include "model/model.h"

/* For EVENT_DEVICE_ALLOC, EVENT_DEVICE_FREE and EVENT_DEVICE_TOTALS. */
void apply_device_event(struct model *model, struct process *process, const struct event *event);
/* For a process that ends or calls exec. */
void process_end_devices(struct model *model, struct process *process);
