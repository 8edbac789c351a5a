/* Works out what each task waits for, and whether a timeout will end that.
 *
 * A suspended task always waits for a future. If that is a task or a gather, it says enough. Otherwise it is
 * the innermost frame that has made it, and that frame's variables lead to the lock, the queue or the stream.
 *
 * A timeout cancels the task that has set it, and with it the tasks that this one awaits or has in a group.
 * So all of those count as timed. */
#pragma once

#include "examine/asyncio/seen_tasks.h"

/* For the tasks whose wait is TASK_WAIT_FUTURE so far. It adds no links for locks: see task_holders.h. */
void reading_explain_waits(struct task_reading *reading);
