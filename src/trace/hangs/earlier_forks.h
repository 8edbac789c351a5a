/* The activity for a child that was forked before we came. Which threads it lacks was not seen, so the
 * threads that its parent has now stand in for them, if that still runs the same program. */
#pragma once

#include "trace/tracer.h"

void earlier_forks_add(struct tracer *tracer);
