/* Examining the heap of a process that has not crashed: at a suspicious free, at a block's reuse, and at the
 * exit. */
#pragma once

#include "trace/tracer.h"

void check_heap_at_free(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        uint32_t stack);
/* For an HW_CHANGED. */
void check_heap_at_reuse(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         size_t size);
/* While the thread that calls _exit is paused. What it finds waits for the next function. */
void check_heap_at_exit(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record);
/* Once all the records of the process are in. */
void report_damage_at_exit(struct tracer *tracer, struct tracee *tracee);
