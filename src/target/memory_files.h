/* Files that lie in memory: those on a tmpfs such as /dev/shm, memfds, and System V segments. They count
 * against a cgroup's limit, but in a process's resident size only as far as it has mapped and touched them.
 *
 * No file is opened. A file is measured only after /proc has shown that it is on a tmpfs, so nothing here
 * asks a file system that could hang. Directories are read with the process's own rights. */
#pragma once

#include "base/map.h"
#include "target/target.h"

struct memory_file {
    uint64_t key;   /* see memory_file_key() */
    uint64_t bytes; /* in memory or swap, so without holes */
    uint64_t born;  /* by the wall clock; where the kernel does not keep that, its latest change */
    bool has_name;
};

struct memory_mount {
    uint64_t id, device;
    char *path; /* NULL for the kernel's own mount, which has memfds and System V segments */
};

/* The file systems in memory that one process sees. */
struct memory_mounts {
    uint32_t tid;
    VEC(struct memory_mount) mounts;
};

/* Tells files apart, and is never 0. `device` is as stat() gives it. */
static inline uint64_t memory_file_key(uint64_t device, uint64_t inode)
{
    return hash_combine(device, inode) | 1;
}

/* The caller frees the result. */
struct memory_mounts memory_mounts_read(uint32_t tid);
void memory_mounts_free(struct memory_mounts *mounts);

/* These two return false if it is not a regular file in memory. `mount_id` is that in the descriptor's
 * fdinfo. Anonymous shared mappings do not count. Only root can measure a file through its mapping, so for
 * others its `bytes` are 0. */
bool memory_file_of_descriptor(const struct memory_mounts *mounts, uint64_t number, uint64_t mount_id,
                               struct memory_file *file);
bool memory_file_of_area(const struct memory_mounts *mounts, const struct memory_area *area,
                         struct memory_file *file);

/* `path` is good only during the call. */
typedef void memory_file_visitor(void *context, const struct memory_file *file, const char *path);

/* Searches the directories of the file systems whose devices are keys in `devices` for the files whose keys
 * are in `wanted`. Returns false if it has had to leave out some. */
bool memory_files_find(const struct memory_mounts *mounts, const struct map *devices,
                       const struct map *wanted, memory_file_visitor *visit, void *context);
