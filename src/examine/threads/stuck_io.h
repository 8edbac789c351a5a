/* Says what a thread waits for in a system call on a file, or in a page fault: the call, the kernel's
 * function, the path and its mount. All of that is read from /proc and from the process's memory, and nothing
 * is asked of the file system, which may be the very one that is dead. */
#pragma once

#include "examine/threads/seen_threads.h"

/* Gives details to each thread whose wait is WAIT_IO, so call it after process_waits.h has taken out the
 * pipes and sockets. With `tries_mounts` it also finds out whether each remote mount answers, which takes
 * seconds if one does not. The process must be live. */
void snapshot_describe_io(struct snapshot *snapshot, bool tries_mounts);
