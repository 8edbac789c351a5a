/* Why a pool on a device has refused a request, and which source lines held its memory at that moment.
 *
 * The hard part is to tell growth from one large step. In both, some line has many live blocks: a leak has
 * one for each step of training, and a forward pass has one for each layer. So a line counts as growing only
 * if its blocks are left from several of its rounds (model/devices.h), and neither of these explains them:
 *
 * - They were there before the loop that has now failed began, as a model's weights are.
 * - The line has had as many before and has freed them all, as happens to activations. */
#pragma once

#include "model/catalog.h"
#include "model/devices.h"

/* `request` is an EVENT_DEVICE_REFUSAL. The caller frees the result's `lines`. */
struct device_refusal refusal_examine(struct catalog *catalog, const struct device *device,
                                      const struct event *request);
/* The stacks which that will group by source line. The caller frees the list. */
u32_vec refusal_stacks_to_group(const struct device *device);
