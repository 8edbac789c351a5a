/* The activity that samples the resident size of each traced process. Whenever the memory that no block
 * accounts for has grown by a quarter, it also makes a brief *survey*, which says where that memory is. */
#pragma once

#include "examine/memory/memory_survey.h"
#include "trace/tracer.h"

struct resident_parameters {
    bool has_ledger;      /* heap calls are followed, so the model knows the live blocks */
    bool samples_at_stop; /* those processes that live on */
};

void resident_add(struct tracer *tracer, struct resident_parameters parameters);
/* Makes a survey now, and sends its events. `flags` are the closing event's. It needs no activity. */
void resident_survey(struct tracer *tracer, struct tracee *tracee, struct survey_options options,
                     uint16_t flags);
