/* --guard: hardware watchpoints beside chosen blocks, and in them once they are freed, so that a stray access
 * shows its code. */
#pragma once

#include "trace/tracer.h"

/* Tells BPF to pause the allocations that come from this stack, if it matches. */
void guard_consider_stack(struct tracer *tracer, const struct hw_record *record, uint32_t stack);
/* For every allocation and free, before the model has it. Watchpoints are set only while the thread is
 * paused. */
void guard_note_allocation(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                           const struct event *allocation);
void guard_note_free(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record);
/* For an HW_WRITE. */
void guard_handle_access(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         size_t size);
/* At the end: says so if nothing was watched. */
void guard_note_outcome(struct tracer *tracer);
