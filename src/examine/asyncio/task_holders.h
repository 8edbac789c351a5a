/* Finds the tasks that hold the locks and semaphores for which others wait.
 *
 * asyncio's locks record no owner. A task holds one while it stands inside `async with lock:`, or inside that
 * of a Condition that uses the lock, unless it is in the Condition's wait().
 *
 * A plain acquire() leaves no trace. A task is then a *candidate* if one of its functions calls both
 * acquire() and release(), and can reach the lock from its variables by names that it mentions. */
#pragma once

#include "examine/asyncio/seen_tasks.h"

/* The waits must have been explained already. */
void reading_link_holders(struct task_reading *reading);
