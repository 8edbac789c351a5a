/* Finds out what a file needs so that the spare bytes of its allocator's blocks can be watched
 * (allocators/spare.h). */
#pragma once

#include "binary/survey.h"

/* To be called once the allocators' probes are wanted. It fills in their `spare_rule` and `zeroes`, and the
 * binary's `usable_size_function`. */
void survey_spare_bytes(struct survey *survey);
