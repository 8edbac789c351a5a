/* The activity that says which allocations the probes cannot see: those of a file that could not be probed or
 * that hides its allocator, and those of a program in which no allocator was found at all.
 *
 * It must come after the activity of probing.h, whose results it reports. */
#pragma once

#include "trace/tracer.h"

void coverage_add(struct tracer *tracer);
