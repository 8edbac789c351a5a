/* Chooses the threads that bear on a death. A process may have hundreds, so each needs evidence:
 *
 *     it runs exit(), or finalizes Python   its stack shows that
 *     it has started the parallel region    it stands in OpenMP, and the worker points into its stack
 *     it is changing the same container     it is in a function that does so, and holds an address that the
 *                                           faulting code holds; or it has freed such an address there
 *     it is at work on the same object      it alone is running with such an address at hand
 *     it has allocated the block            the bad pointer was read from there */
#pragma once

#include "examine/deaths/death_scene.h"
#include "model/model.h"

/* Appends an EVENT_RELATED_THREAD for each, without a pid or a tid. `model` has the process as `pid`. This
 * may look up symbols, so the dying thread must have been resumed. */
void related_threads_find(struct examined_process *process, const struct model *model, uint32_t pid,
                          const struct death_scene *scene, event_vec *events);
