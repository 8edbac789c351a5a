/* How the model and its processes, threads and address spaces begin and end. */
#pragma once

#include "model/model.h"

struct model *model_new(struct catalog *catalog);
void model_free(struct model *model);
/* Adds it if it is not there yet. */
struct process *model_process(struct model *model, uint32_t pid);

struct process *process_new(struct model *model, uint32_t pid);
void process_end(struct model *model, struct process *process, enum block_end end);
void process_exec(struct model *model, struct process *process, const struct event *event);
void process_fork(struct model *model, struct process *parent, const struct event *event);

void thread_start(struct process *process, const struct event *event);
void thread_settle(struct process *process, uint32_t tid);
void thread_end(struct process *process, uint32_t tid, uint64_t thread_pointer);
void thread_begin_fork(struct process *process, const struct event *event);
void thread_end_fork(struct process *process, uint32_t tid);
void standing_clear(struct standing *standing);
/* Takes the process's current snapshot as the scene of a fork, or as its standing. */
void process_keep_snapshot(struct process *process, const struct event *event);
