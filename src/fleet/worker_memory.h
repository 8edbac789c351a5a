/* Keeps the workers from driving the agent's cgroup to its memory limit, where that would kill the agent too.
 *
 * At the limit the kernel normally kills the largest process, which is a worker, and the agent goes on. But
 * the kubelet sets memory.oom.group, and then all die. In such a cgroup each worker and each parsing helper
 * gets an RLIMIT_DATA of its own: what it has now, and an equal share of the cgroup's free memory. The shares
 * are worked out again every second, so one worker can grow to have most of the memory. One that needs more
 * than its share fails to allocate, and ends alone.
 *
 * HEAPWARDEN_WITH='group kills' treats any cgroup with a limit like that. */
#pragma once

#include <sys/types.h>

#include "base/memory.h"

#define WORKER_MEMORY_UNLIMITED UINT64_MAX

/* The limit for a worker that is about to start, or WORKER_MEMORY_UNLIMITED. It is 0 if there is no room for
 * one, and the first such time is logged. */
uint64_t worker_memory_first_limit(void);
/* Sets the soft RLIMIT_DATA. A parsing helper runs as another user, so that takes CAP_SYS_RESOURCE. Without
 * it, the helper keeps the limit that its worker started with. */
void worker_memory_set_limit(pid_t pid, uint64_t limit);
/* Gives out the free memory anew. */
void worker_memory_update_limits(void);
