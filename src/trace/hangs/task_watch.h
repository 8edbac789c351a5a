/* The activity that watches asyncio for hangs. No thread's state shows those, since an event loop sleeps and
 * wakes as usual while its tasks wait for each other, and may be busy while one callback keeps it from the
 * rest.
 *
 * In each round of the hang monitor it reads the mark of each running loop (examine/asyncio/event_loops.h),
 * which is cheap. A loop whose mark stays the same for the hang timeout is *blocked*. A few times in each
 * timeout it also reads all tasks, and remembers those that are stuck (model/task_graph.h). Only what has
 * lasted for the timeout becomes events. The activity of hang_monitor.h must come before this one in the
 * list. */
#pragma once

#include "trace/tracer.h"

struct task_parameters {
    double share;      /* of one processor, for the marks, and as much again for the tasks */
    bool shows_locals; /* in task_watch_show() */
};

void task_watch_add(struct tracer *tracer, struct task_parameters parameters);
/* Sends the tasks of all tracees, for the report to show with the next family. */
void task_watch_show(struct tracer *tracer);
/* Whether a loop or some tasks may yet prove to hang. */
bool task_watch_has_suspects(const struct tracer *tracer);
