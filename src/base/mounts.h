/* Holding a file open without keeping its mount busy.
 *
 * An open descriptor refers to the mount that the file was reached through, and umount fails while it does.
 * The tracer holds programs and libraries for longer than the processes that use them live. So it holds them
 * through a private copy of the mount, which is in no namespace.
 *
 * The file system itself stays active, and its device in use, until the last such descriptor is closed. The
 * holder should therefore close unused ones soon, and at once when something has been unmounted. */
#pragma once

#include "base/memory.h"

/* Takes a regular file that is open for reading, or a directory, and returns a descriptor of the same. Mounts
 * below a directory are not reachable through the result. `tid` is a thread in whose mount namespace the file
 * was opened, or 0. The descriptor comes back as it is if it is on the namespace's root mount, which cannot
 * be unmounted, or if the kernel refuses the copy, as it does without CAP_SYS_ADMIN. */
int mounts_unpin(int fd, uint32_t tid);

/* As file_open_regular_without_links() and then mounts_unpin(), but the mount is not busy even for a moment.
 * That matters for the file of a process that has just died: its parent may unmount it at once. */
int mounts_open_unpinned(int root, const char *path, uint32_t tid);
/* Whether the thread is still there to serve as `tid` above. */
bool mounts_has_namespace(uint32_t tid);

/* Whether a device number is that of our own root file system. */
bool mounts_is_root_device(uint64_t device);

/* A descriptor for mounts_have_changed(), or -1. */
int mounts_watch(void);
/* Whether anything has been mounted or unmounted in our namespace since the last call. */
bool mounts_have_changed(int watch);
