/* Judging a trap from a watchpoint: whether the program has really read or written a byte that it must not.
 *
 * Many traps are innocent. The allocator uses those bytes itself, string functions read whole vectors past
 * the end of a string, and some processors trap for bytes that a masked store leaves alone. x86-64 traps
 * after the instruction, and arm64, which is the processor with a link register, traps before it. */
#pragma once

#include "trace/heap/watchpoints.h"
#include "trace/tracer.h"

/* For the HW_WRITE of a watchpoint, whose `last_value` it updates. If the access is a stray one, it sends an
 * event and returns true. */
bool watchpoint_hit_report(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                           size_t size, struct watchpoint *watchpoint);
