/* The sentinel's activity for a fork from inside an initializer or a dlopen.
 *
 * It cannot pause a thread, so it knows nothing of the others at a fork. It has only a copy of the forking
 * thread's own stack, and reports what that shows. */
#pragma once

#include "trace/tracer.h"

void sentinel_forks_add(struct tracer *tracer);
