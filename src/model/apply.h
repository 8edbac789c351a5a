/* What each event does to the model. */
#pragma once

#include "model/lifecycle.h"

/* `process` is the event's, or NULL if it has no pid. After an exit or a detach it is gone. */
void model_apply(struct model *model, struct process *process, const struct event *event);
/* The same as an event_sink, for a model that has no detectors. */
void model_take(void *model, const struct event *event);
/* Sends the events that tell a reader who starts now about the session and its processes. */
void model_restate(const struct model *model, struct event_sink sink);
