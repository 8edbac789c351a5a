/* Finds out what a process's resident memory is used for. It needs no history of the process, and neither
 * stops it nor makes a page resident.
 *
 * The steps go from the surest knowledge to the least sure, and each claims what it recognizes
 * (survey_tally.h):
 *
 *     1. The allocators that can walk their heaps do so.
 *     2. The remaining anonymous pages are read, to find large blocks, Python's pools and threads' stacks.
 *     3. An allocator that cannot walk its heap gets the areas that are typical of it, divided by its own
 *        statistics if it tells them.
 *     4. The rest is divided by the kind of its area. */
#pragma once

#include "examine/memory/survey_options.h"
#include "examine/process.h"
#include "model/footprint.h"

/* Returns the figures, or none if the process has gone or the deadline was missed. The process's image and
 * Python runtime should be up to date, and `memory` must be a target that page_reader.h can read. */
event_vec memory_survey(struct examined_process *process, struct target *memory,
                        const struct survey_options *options);
/* Emits the figures and then `closing`, all with that pid, and frees the vector. Emits nothing if it is
 * empty. */
void memory_survey_emit(struct emitter *emitter, uint32_t pid, event_vec *figures, struct event closing);
