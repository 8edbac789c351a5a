/* Examines a core file, and emits the events that a live session would have emitted about its process. So the
 * same detectors and reports serve for both. A core has no history, so nothing is known of where a block was
 * allocated.
 */
#pragma once

#include "examine/process.h"
#include "model/model.h"
#include "target/core.h"

struct core_options {
    uint64_t hang_timeout; /* each thread and each task counts as having waited for so long */
    bool shows_locals;     /* the threads are then listed after a crash too */
};

/* Emits the process's modules, its crash if it had one, and what its threads and tasks were waiting for.
 * The emitter's sink must apply each event to `model` at once. */
void core_examine(struct examiner *examiner, const struct model *model, const struct core *core,
                  struct core_options options);
/* Emits the process's modules and the figures of a memory_survey(). */
void core_survey_memory(struct examiner *examiner, const struct core *core, bool seeks_holders);
