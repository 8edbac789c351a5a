/* Inside the model: how processes, threads and address spaces begin and end. */
#pragma once

#include "model/model.h"

struct process *process_new(struct model *model, uint32_t pid);
void process_end(struct model *model, struct process *process, enum block_end end);
void process_exec(struct model *model, struct process *process, const struct event *event);
void process_fork(struct model *model, struct process *parent, const struct event *event);

void thread_start(struct process *process, const struct event *event);
void thread_settle(struct process *process, uint32_t tid);
void thread_end(struct process *process, uint32_t tid);
void thread_begin_fork(struct process *process, const struct event *event);
void thread_end_fork(struct process *process, uint32_t tid);
/* Takes the process's current look as the scene of a fork. */
void process_keep_look(struct process *process, const struct event *event);
