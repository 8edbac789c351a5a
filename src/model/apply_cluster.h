/* The part of apply.h that fills in the model's `cluster`. */
#pragma once

#include "model/model.h"

/* Applies an EVENT_RANK, or an EVENT_RANK_WORKER or EVENT_CONNECTION. */
void cluster_apply(struct model *model, const struct process *process, const struct event *event);
/* Keeps the waits on connections from the snapshots that an EVENT_FAMILY closes. */
void cluster_keep_waits(struct model *model);
