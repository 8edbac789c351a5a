/* Measures how much of its own large mappings a program uses, so that a mere reservation does not head a
 * profile. A page is *used* if it is resident or swapped. See model/own_mappings.h. */
#pragma once

#include "trace/tracer.h"

/* Smaller mappings count with their whole size. */
#define LEAST_MEASURED_MAPPING (2 << 20)

/* Sends an EVENT_MAPPING_USE for each mapping whose use has changed. With `only_if_any_is_new`, it does
 * nothing unless one has never been measured. */
void mapping_use_measure(struct tracer *tracer, struct tracee *tracee, bool only_if_any_is_new);
/* Estimates the use of a mapping that loses a range before it was ever measured. The range is as in an
 * EVENT_MUNMAP. */
void mapping_use_before_unmap(struct tracer *tracer, const struct tracee *tracee, uint64_t start,
                              uint64_t size);
