/* The records that carry a thread's registers: an abort, a fault or an exit. */
#pragma once

#include "trace/tracer.h"

struct target crash_record_target(const struct tracer *tracer, const struct hw_record *record, size_t size);
void handle_crash(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record, size_t size);
