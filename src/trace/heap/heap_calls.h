/* The activity that follows malloc, free and the like, and makes an event of each call. Nearly all records
 * are its own, so this is the tracer's hot path.
 *
 * It needs the activities of allocator_state.h and heap_checks.h in the list. Others hear of each block
 * through the `block_allocated` and `block_freed` hooks. */
#pragma once

#include "trace/tracer.h"

void heap_calls_add(struct tracer *tracer);
