/* From ring buffer records to events. */
#pragma once

#include "trace/tracer.h"

void tracer_handle_record(void *tracer, const struct hw_record *record, size_t size);
