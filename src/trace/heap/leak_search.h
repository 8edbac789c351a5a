/* When and how often to scan a process for lost blocks. It is never stopped for that. */
#pragma once

#include "trace/tracer.h"

/* While the thread that ends it waits. */
void leak_check_at_exit(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record);
/* At the end of the tracing, with the probes still live. */
void leak_check_all_running(struct tracer *tracer);
/* At its last record: tells what leak_check_at_exit() has found. */
void leak_check_report(struct tracer *tracer, struct tracee *tracee);
