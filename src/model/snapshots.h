/* Collects snapshots. A *snapshot* is the state of all of a process's threads at one moment. It arrives as a
 * series of events, with a link for each thread or process that could end a wait, and then its details:
 *
 *     THREAD_STATE  WAIT_LINK  WAIT_LINK  THREAD_DETAIL  THREAD_STATE  ...  SNAPSHOT
 *
 * The process gathers them in its `snapshot` and `links`, where detectors find them when they are shown the
 * closing event. After that they are dropped, unless they describe a fork or are part of a family's. */
#pragma once

#include "model/model.h"

/* These apply an EVENT_THREAD_STATE, an EVENT_WAIT_LINK, an EVENT_THREAD_DETAIL and an EVENT_SNAPSHOT. */
void snapshot_add_thread(const struct catalog *catalog, struct process *process, const struct event *event);
void snapshot_add_link(struct process *process, const struct event *event);
void snapshot_add_detail(struct process *process, const struct event *event);
void snapshot_close(struct process *process, const struct event *event);

/* Leaves it empty, and fit for use. */
void family_snapshot_clear(struct family_snapshot *snapshot);
