/* Calls of declared pools, and the program's own mappings. */
#pragma once

#include "trace/tracer.h"

void pools_handle_record(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         size_t size);
/* For each file that a traced process has. */
void pools_note_found(struct tracer *tracer, const struct module_file *file);
/* At the end: a blind spot for each declared function that was never probed. */
void pools_note_missing(struct tracer *tracer);
