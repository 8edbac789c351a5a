/* The activity that watches for hangs within a process.
 *
 * In each *round* it lists the threads of every tracee, which is cheap and stops none of them. stalls.h says
 * from those listings when a snapshot is due. Only then are stacks unwound, and only a snapshot that might
 * show a hang becomes events. The detectors decide whether it is one.
 *
 * A round also shows which processes have ended. Those that no record has told of are removed here. */
#pragma once

#include "examine/threads/snapshot.h"
#include "trace/tracer.h"

struct hang_parameters {
    uint64_t longest_interval;              /* between rounds. A short timeout makes it shorter. */
    bool notices_polling, follows_suspects; /* as in struct stall_rules */
    /* The tracees are most processes of a host. They are listed together, and announced only for a
     * snapshot. */
    bool is_host_wide;
};

void hang_monitor_add(struct tracer *tracer, struct hang_parameters parameters);

/* The rest is for other activities of a session that has this one. */

/* How many there have been. */
uint64_t hang_monitor_rounds(const struct tracer *tracer);
/* Whether some process may yet prove to hang, and has not been reported. */
bool hang_monitor_has_suspects(const struct tracer *tracer);
/* As of the latest round: see struct stalls. */
uint64_t hang_monitor_family_signature(const struct tracee *tracee);

/* What the probes see of a fork. */
void hang_monitor_enter_fork(struct tracer *tracer, struct tracee *tracee, uint32_t tid);
void hang_monitor_leave_fork(struct tracee *tracee, uint32_t tid);

/* As tracee_snapshot(), with how long each thread has stalled. */
struct snapshot hang_monitor_snapshot(struct tracer *tracer, struct tracee *tracee,
                                      const hw_thread_vec *threads);
/* Sends such a snapshot, with what the detectors need to know of signals. */
void hang_monitor_emit(const struct tracer *tracer, struct snapshot *snapshot, enum snapshot_kind kind);
