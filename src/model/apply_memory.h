/* What the events about resident memory, leaks and declared pools do to the model. */
#pragma once

#include "model/model.h"

/* Does nothing for an event of any other type. */
void apply_memory_event(struct model *model, struct process *process, const struct event *event);
