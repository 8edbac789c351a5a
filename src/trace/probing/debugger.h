/* Sharing a process with a debugger. Two breakpoints cannot share a byte: whoever came second saves the
 * other's as the program's own. And in an address space that has ever had a probe, the kernel keeps for
 * itself every trap at a probed offset, so withdrawing helps a debugger's breakpoints only before an exec. */
#pragma once

#include "trace/tracer.h"

/* The process is under ptrace, and is paused at an exec. */
void debugger_note_exec(struct tracer *tracer, struct tracee *tracee);
/* Whether a debugger has a breakpoint where a probe is about to go: any, or only those of unprobed files. */
bool debugger_is_in_the_way(struct tracee *tracee, uint32_t tid, bool only_new_files);
/* Takes our probes out of the process, which is from then on only watched for hangs. */
void debugger_give_way(struct tracer *tracer, struct tracee *tracee);
/* A listing of its threads has shown that it is under ptrace. */
void debugger_note_presence(struct tracer *tracer, struct tracee *tracee);
/* Ends tracing. The probes stay in each process that has a debugger, until that has left. */
void debugger_leave_probes(struct tracer *tracer);
