/* What the kernel counts of an *open file*: the object that a descriptor refers to, and that dup() and fork()
 * share. BPF's iterator fills this in, and userspace compares it with the descriptors that it has found. */
#pragma once

#include "records.h"

struct hw_open_file {
    /* These two are hashes of kernel addresses, and only tell one object from another. */
    __u64 file_id, table_id;
    __u64 references;  /* from descriptors, messages, mappings and running system calls */
    __u32 table_users; /* the threads that share the table of descriptors */
    __u32 pipe_ends;   /* for a pipe, how many open files it has at this file's end; otherwise 0 */
};
