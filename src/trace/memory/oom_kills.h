/* The activity that reports a process which the kernel has killed for want of memory. */
#pragma once

#include "trace/tracer.h"

void oom_kills_add(struct tracer *tracer);
/* Sends the events for an HW_OUT_OF_MEMORY. It needs no activity. */
void oom_kills_report(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                      size_t size);
