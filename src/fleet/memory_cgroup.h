/* The cgroup whose memory limit applies to this process, in version 1 or 2 of the cgroup file system. */
#pragma once

#include "base/memory.h"

struct memory_cgroup {
    char *directory;
    uint64_t limit;
    uint64_t in_use;     /* without the page cache, which the kernel takes back before it kills */
    bool kills_as_group; /* at the limit the kernel kills every process in it, and not only the largest */
};

/* Finds the nearest cgroup that has a limit, from our own upwards. Returns false if there is none. Otherwise
 * the caller frees `directory`. */
bool memory_cgroup_read(struct memory_cgroup *cgroup);
