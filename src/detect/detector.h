/* The detectors, one to a file. `dispatch.c` shows each the events that concern it.
 *
 * A detector sees an event before the model applies it, so the model still has the state that the event
 * changes: at a free, the ledger has what was at that address before. A detector fills in facts. It writes no
 * sentence and looks up no name. */
#pragma once

#include "detect/analysis.h"
#include "model/stack.h"

/* Frees. */

/* For EVENT_FREE. A free that the history can neither confirm nor refute is kept with its thread. */
void detect_bad_free(struct analysis *analysis, struct process *process, const struct event *release);
/* Judges such a free again after the allocator has died in it. Returns whether that explains the death. */
bool detect_fatal_free(struct analysis *analysis, struct process *process,
                       const struct unverified_free *unverified_free);
/* Reports that a block of the allocator `owner` was given to another. `block` is NULL if it is older than the
 * tracing, and `owner` is then a guess. */
void report_allocator_mismatch(struct analysis *analysis, const struct process *process,
                               const struct event *release, const struct block *block, uint32_t owner);
/* For the free of a live block that has gone to the right allocator. */
void detect_api_mismatch(struct analysis *analysis, const struct process *process,
                         const struct event *release, const struct block *block);
/* For EVENT_POOL_FREE. */
void detect_bad_pool_free(struct analysis *analysis, const struct process *process,
                          const struct event *release);

/* Damaged memory and crashes. */

/* For EVENT_DAMAGE. `crash` is the EVENT_CRASH that led to it, or NULL. */
void detect_damage(struct analysis *analysis, struct process *process, const struct event *damage,
                   const struct event *crash);
/* Reports the damage that was found in the crashing thread just before. Returns false if there was none. */
bool detect_damage_behind_crash(struct analysis *analysis, struct process *process,
                                const struct event *crash);
/* For EVENT_STRAY_WRITE. */
void detect_stray_access(struct analysis *analysis, struct process *process, const struct event *access);
/* For an EVENT_CRASH inside an allocator. */
/* Returns false if the crash is none of the allocator's. */
bool detect_allocator_crash(struct analysis *analysis, struct process *process, const struct event *crash);
/* For any other EVENT_CRASH. */
void detect_crash(struct analysis *analysis, struct process *process, const struct event *crash);
/* Returns whether the process has ended itself with this crash, and reports it if so. */
bool detect_abort(struct analysis *analysis, const struct process *process, const struct event *crash);

/* Forks. */

/* Returns whether a fork explains the crash, and reports it if so. */
bool detect_fork_crash(struct analysis *analysis, const struct process *process, const struct event *crash);
/* For the EVENT_SNAPSHOT of a process that is about to fork. */
void detect_fork_in_init(struct analysis *analysis, struct process *process, const struct event *snapshot);
/* For EVENT_CUDA_CALL. */
void detect_cuda_after_fork(struct analysis *analysis, struct process *process, const struct event *call);

/* Hangs. */

/* For the EVENT_SNAPSHOT of a process in which some thread makes no progress. */
void detect_hang(struct analysis *analysis, struct process *process, const struct event *snapshot);
/* For an EVENT_TASK_LIST of tasks that are stuck. */
void detect_task_cycles(struct analysis *analysis, struct process *process, const struct event *closing);
/* For the EVENT_SNAPSHOT of a process whose event loop is blocked. */
void detect_blocked_loop(struct analysis *analysis, struct process *process, const struct event *snapshot);
/* For EVENT_FAMILY. */
void detect_family_hang(struct analysis *analysis, const struct event *family);
/* The stacks of which that will ask whether they contain the user's own code. The caller frees the list. */
u32_vec family_hang_stacks_to_classify(const struct analysis *analysis, const struct event *family);
/* For the end of the run. */
void detect_stuck_job(struct analysis *analysis, const struct job_verdict *verdict);

/* Memory. */

/* For EVENT_OUT_OF_MEMORY. */
void detect_out_of_memory(struct analysis *analysis, const struct process *process);
/* The stacks which that will group by source line. The caller frees the list. */
u32_vec out_of_memory_stacks_to_group(const struct catalog *catalog, const struct process *process);
/* For EVENT_DEVICE_REFUSAL. It reports nothing yet, and leaves the refusal in the process. */
void detect_device_refusal(struct analysis *analysis, struct process *process, const struct event *request);
/* The stacks which that will group by source line. The caller frees the list. */
u32_vec device_refusal_stacks_to_group(const struct process *process, const struct event *request);
/* For every event of a process that has such a refusal, before any other detector. */
void detect_outcome_of_refusal(struct analysis *analysis, struct process *process, const struct event *event);
/* For the end of the run. With `only_lost`, blocks that are still reachable are left out, and the rest are
 * errors. */
void detect_leaks(struct analysis *analysis, bool only_lost);
