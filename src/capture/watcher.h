/* Watching for hangs. A cheap listing of the threads shows which have stood still; only then are their
 * stacks unwound, and only a look that might show a hang becomes events. */
#pragma once

#include "capture/tracee.h"

uint64_t watcher_interval(const struct capture *capture);
void watcher_check_all(struct capture *capture);

/* What the probes see of a fork. */
void watcher_enter_fork(struct capture *capture, struct tracee *tracee, uint32_t tid);
void watcher_leave_fork(struct tracee *tracee, uint32_t tid);
/* While the forking thread is held. */
void watcher_look_at_fork(struct capture *capture, struct tracee *tracee, const struct hw_record *record);
/* For a child that was forked before we came. */
void watcher_look_at_parent(struct capture *capture, struct tracee *child);
