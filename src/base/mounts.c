#include "base/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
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

/* Work that must be done inside a mount namespace. It gives a descriptor, or -1. */
struct namespace_job {
    int (*run)(const struct namespace_job *job);
    int fd;
    const char *path;
    int namespace;
    bool has_run;
    int result;
};

/* Runs in a thread of its own, so that the rest of the process stays in its namespace. */
static void *enter_and_run(void *context)
{
    struct namespace_job *job = context;
    job->has_run = !unshare(CLONE_FS) && !setns(job->namespace, CLONE_NEWNS);
    if (job->has_run)
        job->result = job->run(job);
    return NULL;
}

static int open_namespace(uint32_t tid)
{
    char path[40];
    snprintf(path, sizeof(path), "/proc/%u/ns/mnt", tid);
    return tid ? open(path, O_RDONLY | O_CLOEXEC) : -1;
}

bool mounts_has_namespace(uint32_t tid)
{
    int namespace = open_namespace(tid);
    file_close(namespace);
    return namespace >= 0;
}

/* Returns whether the namespace could be entered. */
static bool run_in_namespace_of(uint32_t tid, struct namespace_job *job)
{
    pthread_t thread;
    job->namespace = open_namespace(tid);
    if (job->namespace >= 0 && !pthread_create(&thread, NULL, enter_and_run, job))
        pthread_join(thread, NULL);
    file_close(job->namespace);
    return job->has_run;
}

static int copy_unless_root_mount(const struct namespace_job *job)
{
    return is_on_root_mount(job->fd) ? -1 : copy_mount(job->fd);
}

/* Gives an O_PATH descriptor. `limits` are further RESOLVE_ flags. */
static int locate(int root, const char *path, uint64_t limits)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS | limits};
    return descriptor_checked((int)syscall(SYS_openat2, root, path, &how, sizeof(how)));
}

/* Moves the calling thread into a copy of its namespace, which ends with the thread. The kernel moves the
 * working directory along, so that becomes the copy of `root`. The copy is private, or an umount would
 * propagate to it and find it busy. */
static bool enter_copy_of_namespace(int root)
{
    return !fchdir(root) && !unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL);
}

/* A mount is busy while a path is followed through it, so this follows the path through copies. */
static int locate_and_copy(const struct namespace_job *job)
{
    int location = locate(enter_copy_of_namespace(job->fd) ? AT_FDCWD : job->fd, job->path, 0);
    int tree = location < 0 ? -1 : copy_mount(location);
    if (tree < 0)
        return location;
    close(location);
    return tree;
}

static int locate_unpinned(int root, const char *path, uint32_t tid)
{
    /* Most files are on the root's own mount. With these two flags the kernel stops short of any other. */
    int location = locate(root, path, RESOLVE_NO_XDEV | RESOLVE_CACHED);
    if (location >= 0 || errno == ENOENT)
        return location;
    struct namespace_job job = {.run = locate_and_copy, .fd = root, .path = path};
    bool has_run = run_in_namespace_of(mounts_has_namespace(tid) ? tid : (uint32_t)getpid(), &job);
    return has_run ? job.result : locate(root, path, 0);
}

int mounts_open_unpinned(int root, const char *path, uint32_t tid)
{
    int location = locate_unpinned(root, path, tid);
    if (location < 0)
        return -1;
    char link[40];
    snprintf(link, sizeof(link), "/proc/self/fd/%d", location);
    int fd = file_open_regular(-1, link);
    file_close(location);
    return fd;
}

int mounts_unpin(int fd, uint32_t tid)
{
    if (fd < 0 || is_on_root_mount(fd))
        return fd;
    int tree = copy_mount(fd);
    struct namespace_job job = {.run = copy_unless_root_mount, .fd = fd};
    if (tree < 0 && run_in_namespace_of(tid, &job))
        tree = job.result;
    if (tree < 0)
        return fd;

    char path[40];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", tree);
    int access = fcntl(fd, F_GETFL) & (O_PATH | O_NONBLOCK);
    int unpinned = open(path, O_RDONLY | O_CLOEXEC | access);
    if (unpinned >= 0)
        close(fd);
    /* This detaches the copy, so that no later umount propagates to it and finds it busy. */
    close(tree);
    return unpinned >= 0 ? unpinned : fd;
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
