/* Finds out whether a file system answers, without waiting for one that does not.
 *
 * When the server behind an NFS or FUSE mount is gone, a system call on that mount waits for good, and not
 * even SIGKILL ends every such wait. A thread of ours in that state would keep the whole process from
 * exiting. So a child process asks first. It holds none of our descriptors, and is left behind if it gets no
 * answer. A file system that stops answering just after that can still hold us up.
 *
 * Any thread may call these. They say yes wherever no wait was seen, so also for a path that does not exist.
 */
#pragma once

#include "base/memory.h"

/* For a file whose device is known. The answer is remembered for some seconds, by the device. `root` is as
 * for file_open_regular(). */
bool file_system_answers(uint64_t device, int root, const char *path);
/* For any path: whether all the file systems on the way answer. The child has the calling thread's rights. */
bool file_path_answers(int root, const char *path);
/* Whether a device number can be that of a file system with a server. Those on a disk have the disk's. */
bool device_may_be_remote(uint64_t device);
