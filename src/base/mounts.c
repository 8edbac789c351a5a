#include "base/mounts.h"

#include <fcntl.h>
#include <linux/mount.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/files.h"

/* Asks nothing of the file system, which may be a network's or a hostile user's. Returns 0 on failure. */
static uint64_t mount_id(int directory, const char *path)
{
    struct statx status;
    if (statx(directory, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, &status))
        return 0;
    return status.stx_mnt_id;
}

static bool is_on_root_mount(int fd)
{
    return mount_id(fd, "") == mount_id(AT_FDCWD, "/");
}

/* The kernel copies only a mount that is in the calling thread's namespace. */
static int copy_mount(int fd)
{
    return (int)syscall(SYS_open_tree, fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
}

struct foreign_copy {
    int file, namespace;
    int tree; /* the result, or -1 */
};

/* Runs in a thread of its own, which takes the other namespace with it when it ends. */
static void *enter_and_copy(void *context)
{
    struct foreign_copy *copy = context;
    bool has_entered = !unshare(CLONE_FS) && !setns(copy->namespace, CLONE_NEWNS);
    if (has_entered && !is_on_root_mount(copy->file))
        copy->tree = copy_mount(copy->file);
    return NULL;
}

static int copy_mount_in_namespace_of(int fd, uint32_t tid)
{
    char path[40];
    snprintf(path, sizeof(path), "/proc/%u/ns/mnt", tid);
    struct foreign_copy copy = {.file = fd, .namespace = open(path, O_RDONLY | O_CLOEXEC), .tree = -1};
    pthread_t thread;
    if (copy.namespace >= 0 && !pthread_create(&thread, NULL, enter_and_copy, &copy))
        pthread_join(thread, NULL);
    file_close(copy.namespace);
    return copy.tree;
}

int mounts_unpin(int fd, uint32_t tid)
{
    if (fd < 0 || is_on_root_mount(fd))
        return fd;
    int tree = copy_mount(fd);
    if (tree < 0 && tid)
        tree = copy_mount_in_namespace_of(fd, tid);
    if (tree < 0)
        return fd;

    char path[40];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", tree);
    int access = fcntl(fd, F_GETFL) & (O_PATH | O_NONBLOCK);
    int unpinned = open(path, O_RDONLY | O_CLOEXEC | access);
    /* This detaches the copy, so that no later umount propagates to it and finds it busy. */
    close(tree);
    if (unpinned < 0)
        return fd;
    close(fd);
    return unpinned;
}

bool mounts_is_root_device(uint64_t device)
{
    struct stat root;
    return !stat("/", &root) && root.st_dev == device;
}

int mounts_watch(void)
{
    return open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
}

bool mounts_have_changed(int watch)
{
    struct pollfd table = {.fd = watch, .events = POLLPRI};
    return poll(&table, 1, 0) > 0;
}
