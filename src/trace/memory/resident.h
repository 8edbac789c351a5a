/* The resident size of traced processes, and a survey whenever that has parted from their blocks. */
#pragma once

#include "examine/memory/memory_survey.h"
#include "trace/tracer.h"

/* `flags` are the closing event's. */
void resident_survey(struct tracer *tracer, struct tracee *tracee, struct survey_options options,
                     uint16_t flags);
void resident_sample_all(struct tracer *tracer);
void resident_note_exit(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record);
/* For the processes that outlast the tracing. */
void resident_finish(struct tracer *tracer);
/* For an HW_OUT_OF_MEMORY. */
void resident_report_kill(struct tracer *tracer, const struct hw_record *record);
