/* The activity that says which holders have grown. It reads each process's graph when it attaches and again
 * when the session stops, and compares the two (examine/holders/holder_search.h). */
#pragma once

#include "trace/tracer.h"

/* Add it before the activities that sample, so that their records do not pile up during the first reading. */
void growing_holders_add(struct tracer *tracer);
