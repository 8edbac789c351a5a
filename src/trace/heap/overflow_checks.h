/* The activity that looks for overflows which have not crashed: in a block's spare bytes at its free
 * (examine/heap/spare_bytes.h), and in the spare bytes and the headers of all live blocks at the exit.
 *
 * It needs heap_checks.h before it in the list. */
#pragma once

#include "trace/tracer.h"

void overflow_checks_add(struct tracer *tracer);
