/* The records that carry a thread's registers: an abort, a fault or an exit. */
#pragma once

#include "trace/tracer.h"

struct target crash_record_target(const struct tracer *tracer, const struct hw_record *record, size_t size);
/* Takes an HW_COPIED_AREA or an HW_COPIED_PAGE, for the crash that follows. */
void crash_copy_add(struct tracee *tracee, const struct hw_record *record);
/* To be called for every record of a process that has a `crash_copy`. */
void crash_copy_note_record(struct tracee *tracee, const struct hw_record *record);
void handle_crash(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record, size_t size);
