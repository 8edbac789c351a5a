/* Where a process's resident memory is. It needs no history, and neither stops the process nor faults a page
 * in. */
#pragma once

#include "examine/memory/survey_options.h"
#include "examine/process.h"
#include "model/footprint.h"

/* The image and the Python runtime should be up to date. Returns figure events, or none if the process has
 * gone. */
event_vec memory_survey(struct examined_process *process, struct target *memory,
                        const struct survey_options *options);
/* Frees the figures. */
void memory_survey_emit(struct emitter *emitter, uint32_t pid, event_vec *figures, struct event closing);
