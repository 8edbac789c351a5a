/* The activity that keeps the sentinel's list of processes. It also takes each record from the ring, and
 * finds the process that has sent it.
 *
 * BPF follows no process for the sentinel, which learns of them from a listing once a second, or from their
 * first record. It notes early what cannot be read after a crash: a process's root directory and its
 * labels. */
#pragma once

#include "trace/sentinel.h"
#include "trace/tracer.h"

/* `cgroup` is the scope, or NULL for the whole host. */
void sentinel_processes_add(struct tracer *tracer, const char *cgroup, struct sentinel_hooks hooks);

/* Whether the sentinel's owner wants nothing to do with that process. */
bool sentinel_ignores(const struct tracer *tracer, uint32_t pid);
/* Returns the tracee, which is added if it is new. */
struct tracee *sentinel_tracee(struct tracer *tracer, uint32_t pid);
/* The same for a process of the listing, which also brings the tracee up to date. */
struct tracee *sentinel_note_listed_process(struct tracer *tracer, const struct hw_process_figures *process);
/* The tracee owns them, and the caller may replace them. */
string_vec *sentinel_labels(const struct tracee *tracee);
