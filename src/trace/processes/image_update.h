/* Keeping the probes in step with the code that a process has mapped. */
#pragma once

#include "examine/threads/snapshot.h"
#include "trace/tracer.h"

struct code_change {
    bool has_added, has_removed;
    bool has_new_probes;
};

/* Brings the image up to date as thread `tid` sees it, and probes what is new. `stack` is the load's. */
struct code_change tracee_sync(struct tracer *tracer, struct tracee *tracee, uint32_t tid, uint32_t stack);
struct code_change tracee_sync_with(struct tracer *tracer, struct tracee *tracee, const struct target *target,
                                    uint32_t stack);
/* Reads each breakpoint back. Puts back those that the kernel has dropped, as it does for a set-user-ID
 * program, and withdraws from the process if any is still missing. */
void tracee_verify_probes(struct tracer *tracer, struct tracee *tracee, uint32_t tid);
/* Up to 2.33, glibc passes its calls on to whatever __free_hook and its kin point at. */
void tracee_read_hooks(struct tracer *tracer, struct tracee *tracee, uint32_t tid);
/* Notes a blind spot if the process's allocations cannot be seen. */
void tracee_check_coverage(struct tracer *tracer, const struct tracee *tracee);
/* As snapshot_take(), once the image is up to date. */
struct snapshot tracee_snapshot(struct tracer *tracer, struct tracee *tracee, const hw_thread_vec *threads);
