/* Adds to the stack of a sampled page fault what a report must know about it, as remarks (catalog.h). */
#pragma once

#include "trace/tracer.h"

/* `stack` is that of the HW_PAGE_FAULT, or 0. */
uint32_t fault_stack_complete(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              uint32_t stack);
