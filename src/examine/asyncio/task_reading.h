/* Reads all asyncio tasks of a process: the chain of awaits of each, and what it waits for.
 *
 * The process is not stopped, so tasks that run meanwhile are seen at different moments. One reading is good
 * enough to be shown. An accusation needs several that agree, or a core file. */
#pragma once

#include "examine/asyncio/seen_tasks.h"
#include "model/task_graph.h"

/* `memory` must be a core or an open live target, and must outlive the result. `threads` are the process's.
 * Returns NULL if it has no interpreter that we can read. Without asyncio the list is empty. */
struct task_reading *task_reading_take(struct examined_process *process, struct target *memory,
                                       const hw_thread_vec *threads, bool is_to_show);
/* Accepts NULL. */
void task_reading_free(struct task_reading *reading);

/* Returns the task's name as a text of the catalog. */
uint32_t task_reading_name(struct task_reading *reading, const struct task_view *task);
/* Emits all tasks, to be shown with the next family. The locals are those of the threads too. */
void task_reading_show(struct task_reading *reading, bool with_locals);
/* Emits the tasks that are stuck according to `nodes`, for the detector. */
void task_reading_emit_stuck(struct task_reading *reading, const struct task_node *nodes,
                             uint64_t hang_timeout);
