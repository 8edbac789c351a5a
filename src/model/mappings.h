/* Keeps each address space's lists of loaded and unloaded modules. See struct mapping. The memory that a
 * program maps for its data is in own_mappings.h. */
#pragma once

#include "model/model.h"

/* Applies an EVENT_MAP. It replaces any mapping that has the same start. */
void mapping_load(const struct catalog *catalog, struct process *process, const struct event *event);
/* Applies an EVENT_UNMAP. The mapping is remembered for a while, to explain a later fault at its address. */
void mapping_unload(struct space *space, const struct event *event);
