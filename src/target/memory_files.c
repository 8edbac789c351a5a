#include "target/memory_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/credentials.h"
#include "base/files.h"
#include "base/text.h"
#include "target/descriptors.h"
#include "target/processes.h"

#define BLOCK_SIZE_OF_STAT 512
/* The limits of one search. */
#define MAX_DEPTH 6
#define MAX_ENTRIES 200000
#define LOOKUP_ATTEMPTS 3

#ifndef RESOLVE_CACHED
#define RESOLVE_CACHED 0x20
#endif

/* Mounts. */

/* It is the same for all processes, so a memfd of our own shows it. */
static void add_kernels_mount(struct memory_mounts *mounts)
{
    struct stat status;
    int sample = descriptor_checked(memfd_create("sample", MFD_CLOEXEC));
    if (sample >= 0 && fstat(sample, &status) == 0) {
        uint64_t id = descriptor_info_number((uint32_t)getpid(), (uint64_t)sample, "\nmnt_id:", 10);
        vec_push(&mounts->mounts, (struct memory_mount){.id = id, .device = status.st_dev});
    }
    file_close(sample);
}

/* A line of mountinfo: "36 25 0:22 / /dev/shm rw shared:4 - tmpfs tmpfs rw". */
static void add_if_in_memory(struct memory_mounts *mounts, char *line)
{
    if (!strstr(line, " - tmpfs "))
        return;
    const char *id = strsep(&line, " ");
    strsep(&line, " ");
    const char *major = strsep(&line, ":");
    const char *minor = strsep(&line, " ");
    strsep(&line, " ");
    const char *path = strsep(&line, " ");
    if (!path)
        return;
    vec_push(&mounts->mounts,
             (struct memory_mount){.id = strtoull(id, NULL, 10),
                                   .device = makedev(strtoul(major, NULL, 10), strtoul(minor, NULL, 10)),
                                   .path = must_copy(path)});
}

struct memory_mounts memory_mounts_read(uint32_t tid)
{
    struct memory_mounts mounts = {.tid = tid};
    add_kernels_mount(&mounts);
    char *listing = proc_read(tid, "mountinfo", NULL);
    for (char *rest = listing; rest;)
        add_if_in_memory(&mounts, strsep(&rest, "\n"));
    free(listing);
    return mounts;
}

void memory_mounts_free(struct memory_mounts *mounts)
{
    vec_each(mount, &mounts->mounts)
        free(mount->path);
    vec_free(&mounts->mounts);
}

/* Measuring one file. */

/* The process may have put another file in its place by now. So this asks only for what the kernel has
 * cached, and checks the device. */
static bool measure(int directory, const char *path, int flags, uint64_t device, struct memory_file *file)
{
    struct statx status;
    unsigned wanted = STATX_TYPE | STATX_INO | STATX_NLINK | STATX_BLOCKS | STATX_BTIME | STATX_CTIME;
    if (statx(directory, path, flags | AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, wanted, &status) != 0)
        return false;
    if (!S_ISREG(status.stx_mode) || makedev(status.stx_dev_major, status.stx_dev_minor) != device)
        return false;
    struct statx_timestamp born = status.stx_mask & STATX_BTIME ? status.stx_btime : status.stx_ctime;
    *file = (struct memory_file){.key = memory_file_key(device, status.stx_ino),
                                 .bytes = status.stx_blocks * BLOCK_SIZE_OF_STAT,
                                 .born = (uint64_t)born.tv_sec * SECOND + born.tv_nsec,
                                 .has_name = status.stx_nlink > 0};
    return true;
}

bool memory_file_of_descriptor(const struct memory_mounts *mounts, uint64_t number, uint64_t mount_id,
                               struct memory_file *file)
{
    vec_each(mount, &mounts->mounts) {
        if (mount->id != mount_id)
            continue;
        char path[64];
        snprintf(path, sizeof(path), "/proc/%u/fd/%" PRIu64, mounts->tid, number);
        return measure(AT_FDCWD, path, 0, mount->device, file);
    }
    return false;
}

/* The kernel puts a file behind these too, but the program knows of none. */
static bool is_anonymous(const struct memory_area *area)
{
    return strcmp(area->path, "/dev/zero") == 0 || area->path[0] != '/';
}

bool memory_file_of_area(const struct memory_mounts *mounts, const struct memory_area *area,
                         struct memory_file *file)
{
    if (!area->is_shared || is_anonymous(area))
        return false;
    vec_each(mount, &mounts->mounts) {
        if (mount->device != area->device)
            continue;
        char path[80];
        snprintf(path, sizeof(path), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, mounts->tid, area->start,
                 area->end);
        errno = 0;
        if (measure(AT_FDCWD, path, 0, mount->device, file))
            return true;
        *file = (struct memory_file){.key = memory_file_key(area->device, area->inode),
                                     .has_name = mount->path != NULL};
        return errno == EPERM || errno == EACCES;
    }
    return false;
}

/* Searching directories. */

struct file_search {
    const struct map *wanted;
    memory_file_visitor *visit;
    void *context;
    uint64_t device; /* that is being searched */
    size_t entries_left;
    bool is_whole;
};

static int open_resolved(int directory, const char *path, uint64_t flags, uint64_t resolve)
{
    struct open_how how = {.flags = flags | O_DIRECTORY | O_CLOEXEC,
                           .resolve = resolve | RESOLVE_NO_SYMLINKS};
    return descriptor_checked((int)syscall(SYS_openat2, directory, path, &how, sizeof(how)));
}

/* The way to a mount may lead through any file system, so the kernel is told to use only its cache. That
 * fails now and then for no lasting reason, and before Linux 5.12 it cannot be asked for. */
static int locate_mount(int root, const char *path)
{
    int location = -1;
    errno = EAGAIN;
    for (int attempt = 0; location < 0 && errno == EAGAIN && attempt < LOOKUP_ATTEMPTS; attempt++)
        location = open_resolved(root, path, O_PATH, RESOLVE_IN_ROOT | RESOLVE_CACHED);
    return location;
}

/* Searches the directory `name` in `parent`, which the process knows as `path`. */
/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it. */
static void search_directory(struct file_search *search, int parent, const char *name, const char *path,
                             int depth)
{
    int fd = open_resolved(parent, name, O_RDONLY, RESOLVE_BENEATH | RESOLVE_NO_XDEV);
    DIR *directory = fd >= 0 ? fdopendir(fd) : NULL;
    if (!directory) {
        file_close(fd);
        return;
    }
    for (const struct dirent *entry = readdir(directory); entry; entry = readdir(directory)) {
        if (!search->entries_left) {
            search->is_whole = false;
            break;
        }
        search->entries_left--;
        bool is_dot = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
        bool is_below = entry->d_type == DT_DIR && !is_dot;
        if (!is_below && !map_get(search->wanted, memory_file_key(search->device, entry->d_ino)))
            continue;
        char *whole_path = must_format("%s/%s", path, entry->d_name);
        struct memory_file file;
        if (is_below && depth < MAX_DEPTH)
            search_directory(search, fd, entry->d_name, whole_path, depth + 1);
        else if (measure(fd, entry->d_name, AT_SYMLINK_NOFOLLOW, search->device, &file))
            search->visit(search->context, &file, whole_path);
        free(whole_path);
    }
    closedir(directory);
}

static void search_mount(struct file_search *search, int root, const struct memory_mount *mount)
{
    int location = locate_mount(root, mount->path);
    struct statx status;
    /* A mount of one file, or one that another mount hides, has nothing to search. */
    if (location < 0 && errno != ENOTDIR && errno != ENOENT)
        search->is_whole = false;
    if (location >= 0 && statx(location, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) == 0 &&
        makedev(status.stx_dev_major, status.stx_dev_minor) == mount->device) {
        search->device = mount->device;
        search_directory(search, location, ".", strcmp(mount->path, "/") ? mount->path : "", 0);
    }
    file_close(location);
}

bool memory_files_find(const struct memory_mounts *mounts, const struct map *devices,
                       const struct map *wanted, memory_file_visitor *visit, void *context)
{
    struct file_search search = {wanted, visit, context, .entries_left = MAX_ENTRIES, .is_whole = true};
    struct credentials user;
    if (!credentials_of_process(mounts->tid, &user))
        return false;
    int root = process_open_root(mounts->tid);
    struct saved_credentials saved;
    if (credentials_assume(&user, &saved) && root >= 0) {
        vec_each(mount, &mounts->mounts)
            if (mount->path && map_get(devices, mount->device))
                search_mount(&search, root, mount);
    } else {
        search.is_whole = false;
    }
    credentials_restore(&saved);
    file_close(root);
    credentials_free(&user);
    return search.is_whole;
}
