/* Sharing a process with a debugger.
 *
 * Two breakpoints cannot share a byte: whoever came second saves the other's as the program's own. And in an
 * address space that has ever had a probe, the kernel keeps for itself every trap at a probed offset. So
 * taking our probes out helps a debugger's breakpoints only before an exec. */
#pragma once

#include "trace/tracer.h"

/* For a process under ptrace that is about to call exec. Leaves it to the debugger, if that is one which sets
 * breakpoints. */
void debugger_note_exec(struct tracer *tracer, struct tracee *tracee);
/* For a process that a listing of threads has shown to be under ptrace. Notes the blind spot. */
void debugger_note_presence(struct tracer *tracer, struct tracee *tracee);
/* Whether a debugger has a breakpoint on any instruction that needs a probe. */
bool debugger_blocks_any_probe(struct tracee *tracee, uint32_t tid);
/* The same, for the files that have no probes yet. */
bool debugger_blocks_new_probes(struct tracee *tracee, uint32_t tid);
/* Takes our probes out of the process, which is from then on only watched for hangs. */
void debugger_leave_process(struct tracer *tracer, struct tracee *tracee);
/* Ends tracing. The probes stay in each process that has a debugger, until that has left. */
void debugger_remove_probes_from_others(struct tracer *tracer);
