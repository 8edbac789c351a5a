/* The crash or kill of a process that has no probes. It is gone before we hear of it, so BPF sends its
 * surroundings, then its files of code, and then the death itself. */
#pragma once

#include "trace/tracer.h"

void sentinel_handle_death(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                           size_t size);
