/* The activity that turns counts of failures, BPF's and our own, into blind spots. Every session has it. */
#pragma once

#include "trace/tracer.h"

void counters_add(struct tracer *tracer);
