/* The `with` blocks that a Python frame stands in. The value stack keeps each one's __exit__ until the block
 * ends. */
#pragma once

#include "examine/python/python_objects.h"

/* The slots of the value stack that are sure to be live, from the bottom, without their tags. */
u64_vec python_frame_live_values(struct target *memory, const struct python_frame_layout *frame);
/* Whether its instruction calls an __enter__. */
bool python_frame_is_entering(struct target *memory, const struct python_frame_layout *frame);
