/* Examines a core file, and emits the events that a live session would have emitted about its process. So the
 * same detectors and reports serve for both. A core has no history, so nothing is known of where a block was
 * allocated.
 */
#pragma once

#include "examine/process.h"
#include "model/model.h"
#include "target/core.h"

/* Emits the process's modules, its crash if it had one, and what its threads were waiting for. Each thread
 * counts as having waited for `hang_timeout`. The emitter's sink must apply each event to `model` at once. */
void core_examine(struct examiner *examiner, const struct model *model, const struct core *core,
                  uint64_t hang_timeout);
/* Emits the process's modules and the figures of a memory_survey(). */
void core_survey_memory(struct examiner *examiner, const struct core *core, bool seeks_holders);
