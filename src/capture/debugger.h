/* Sharing a process with a debugger. Two breakpoints cannot share a byte: the kernel takes the trap for ours,
 * and whoever came second saves the other's as the program's own. */
#pragma once

#include "capture/tracee.h"

/* A traced process has called ptrace. From now on we see what it reads of others. */
void debugger_note_ptrace(struct capture *capture, const struct tracee *debugger);
/* A held debugger is about to read these bytes, most likely to put a breakpoint there. */
void debugger_note_read(struct capture *capture, uint64_t address, uint64_t size);
/* Whether a debugger has a breakpoint where a probe is about to go: any, or only those of unprobed files. */
bool debugger_is_in_the_way(struct tracee *tracee, uint32_t tid, bool only_new_files);
/* Takes our probes out of the process, which is from then on only watched for hangs. */
void debugger_give_way(struct capture *capture, struct tracee *tracee);
/* A listing of its threads has shown that it is under ptrace. */
void debugger_note_presence(struct capture *capture, struct tracee *tracee);
/* Ends tracing. The probes stay in each process that has a debugger, until that has left. */
void debugger_leave_probes(struct capture *capture);
