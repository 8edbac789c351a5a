/* --guard: hardware watchpoints on the byte after chosen blocks, so that an overflow shows its writer. */
#pragma once

#include "trace/tracer.h"

/* Tells BPF to pause the allocations that come from this stack, if it matches. */
void guard_consider_stack(struct tracer *tracer, const struct hw_record *record, uint32_t stack);
/* While the allocating thread is paused. */
void guard_arm(struct tracer *tracer, struct tracee *tracee, const struct event *allocation);
/* The watchpoint that a hit is for, or NULL if the instruction has left its byte alone. */
const struct watchpoint *guard_confirm_write(struct tracee *tracee, const struct hw_record *record);
