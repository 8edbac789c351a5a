/* The activity that keeps breakpoints out of the processes in which they could do harm. The reasons, which
 * are called *hazards*, are in examine/breakpoint_hazards.h.
 *
 * A *withdrawn* process has no breakpoints, and neither have the children that it forks. BPF still follows it
 * through tracepoints, so its crashes, its hangs and its children are seen, but none of its calls. It gets
 * breakpoints again only after an exec, once its new program has proved safe. */
#pragma once

#include "examine/breakpoint_hazards.h"
#include "trace/tracer.h"

void withdrawal_add(struct tracer *tracer);

/* Takes the breakpoints out of the process, and says why in a blind spot. They are gone when this returns. */
void tracee_withdraw(struct tracer *tracer, struct tracee *tracee, struct hazard hazard);
/* The same, while the record's thread waits at a call that would make them dangerous. */
void tracee_withdraw_before_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                                 struct hazard hazard);
/* The same for a process that has not been given any breakpoints. */
void tracee_start_withdrawn(struct tracer *tracer, struct tracee *tracee, struct hazard hazard);
/* As probes_add_new_files(), after withdrawing from each process that maps one of those files as data. */
bool tracer_probe_new_files(struct tracer *tracer);

/* Examines a running process that is about to get breakpoints. Its image must be up to date. */
struct hazard tracee_find_hazard(struct tracer *tracer, struct tracee *tracee);
/* Examines it again once it has them, for it may have gone on to map or to change its code meanwhile. */
void tracee_recheck_hazards(struct tracer *tracer, struct tracee *tracee);

/* Examines the program, which may be NULL, of an exec that the process is about to make. */
struct hazard withdrawal_check_exec(struct tracee *tracee, const struct module_file *program);
/* Returns true once, when a withdrawn process has run a new program for long enough to be examined again. */
bool withdrawal_take_due_retry(const struct tracer *tracer, struct tracee *tracee);
/* For such a process that has proved safe. BPF still has it as withdrawn. */
void withdrawal_end(struct tracee *tracee);

/* The process may have read or copied a breakpoint before that was taken out. */
void withdrawal_note_exposure(struct tracee *tracee);
/* For a SIGTRAP: the flags of its EVENT_CRASH that say whether one of our breakpoints has caused it. `memory`
 * has the code at `ip`, which is where the thread stands after its trap. */
uint16_t tracee_judge_trap(const struct tracer *tracer, const struct tracee *tracee, struct target *memory,
                           uint64_t ip);
