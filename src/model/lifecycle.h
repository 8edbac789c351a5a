/* How the model and its processes, threads and address spaces begin and end. */
#pragma once

#include "model/model.h"

/* The catalog must outlive the model. */
struct model *model_new(struct catalog *catalog);
/* Accepts NULL. */
void model_free(struct model *model);
/* Returns the process, and adds it if it is not there yet. The pid is not 0. */
struct process *model_process(struct model *model, uint32_t pid);

/* Frees the process. `end` says what becomes of its live blocks: BLOCK_LEFT or BLOCK_FORGOTTEN. */
void process_end(struct model *model, struct process *process, enum block_end end);

/* These apply an EVENT_EXEC, an EVENT_FORK, an EVENT_THREAD_START and an EVENT_THREAD_EXIT. */
void process_exec(struct model *model, struct process *process, const struct event *event);
void process_fork(struct model *model, struct process *parent, const struct event *event);
void thread_start(struct process *process, const struct event *event);
void thread_end(struct process *process, const struct event *event);

/* At an attach, a thread may be inside an allocator call whose beginning the probes missed. Until that call
 * returns, it may allocate or free any block unseen. This tells whether one may still be running. */
static inline bool process_may_be_in_unseen_call(const struct process *process, uint64_t now)
{
    return process->threads_in_unseen_calls && now < process->unseen_calls_end_by;
}

/* Notes that the thread is in no such call, because it has made another or has ended. */
void thread_leave_unseen_call(struct process *process, uint32_t tid);

/* Takes all growth by page faults out of the footprints and the profile. */
void model_forget_growth(struct model *model);
