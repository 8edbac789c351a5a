/* What each event does to the model. This is the only way in: apply.c handles heap calls and the session
 * itself, and passes the rest to apply_memory.h, forks.h, initializers.h, lifecycle.h, mappings.h and
 * snapshots.h.
 *
 * Events may come from a damaged recording. Their ids have been checked against the catalog, but nothing may
 * be assumed about their order or their addresses. */
#pragma once

#include "model/lifecycle.h"

/* `process` is the event's, or NULL if it has no pid. After an exit or a detach it has been freed. */
void model_apply(struct model *model, struct process *process, const struct event *event);
/* The same as the function of an event_sink, for a model that has no detectors. */
void model_take(void *model, const struct event *event);
/* Sends the events that tell a reader who starts now about the session and its processes. */
void model_restate(const struct model *model, struct event_sink sink);
