/* Explains the waits of threads for the futures of a concurrent.futures.ThreadPoolExecutor.
 *
 * Such a future is either being run by a worker, which is then the owner of the wait, or it is in its pool's
 * queue. There any worker could take it, so the wait has no one owner. But if the pool has all the workers
 * that it may have, and each of them waits for futures that can never finish, then none ever will. Each such
 * worker then gets the next one as its owner, which shows the detector a cycle through all of them. */
#pragma once

#include "examine/threads/seen_threads.h"

/* For a snapshot in which such waits are still WAIT_CONDITION. */
void snapshot_explain_pool_waits(struct snapshot *snapshot);
