/* Watching for hangs. A cheap listing of the threads shows which have stood still; only then are their
 * stacks unwound, and only a snapshot that might show a hang becomes events. */
#pragma once

#include "examine/threads/snapshot.h"
#include "trace/tracer.h"

uint64_t hang_monitor_interval(const struct tracer *tracer);
void hang_monitor_check_all(struct tracer *tracer);

/* What the probes see of a fork. */
void hang_monitor_enter_fork(struct tracer *tracer, struct tracee *tracee, uint32_t tid);
void hang_monitor_leave_fork(struct tracee *tracee, uint32_t tid);
/* While the forking thread is paused. */
void hang_monitor_snapshot_at_fork(struct tracer *tracer, struct tracee *tracee,
                                   const struct hw_record *record);

/* With how long each thread has stood still. */
struct snapshot hang_monitor_snapshot(struct tracer *tracer, struct tracee *tracee,
                                      const hw_thread_vec *threads);
struct event hang_monitor_closing_event(const struct tracer *tracer, struct snapshot *snapshot,
                                        enum snapshot_kind kind);
