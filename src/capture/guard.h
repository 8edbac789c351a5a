/* --guard: hardware watchpoints on the byte after chosen blocks, so that an overflow shows its writer. */
#pragma once

#include "capture/tracee.h"

/* Tells BPF to hold the allocations that come from this stack, if it matches. */
void guard_consider_stack(struct capture *capture, const struct hw_record *record, uint32_t stack);
/* While the allocating thread is held. */
void guard_arm(struct capture *capture, struct tracee *tracee, const struct event *allocation);
/* The watchpoint that a hit is for, or NULL if the instruction has left its byte alone. */
const struct watchpoint *guard_confirm_write(struct tracee *tracee, const struct hw_record *record);
void guard_disarm(struct tracee *tracee, uint64_t block);
void guard_disarm_all(struct tracee *tracee);
