/* All that a core file says of its process, as events. */
#pragma once

#include "examine/process.h"
#include "model/model.h"
#include "target/core.h"

/* The emitter's sink must apply each event to `model` at once. */
void core_examine(struct examiner *examiner, const struct model *model, const struct core *core,
                  uint64_t hang_timeout);
void core_survey_memory(struct examiner *examiner, const struct core *core);
