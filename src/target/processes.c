#include "target/processes.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "arch/processor.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/map.h"
#include "target/descriptors.h"

#define PF_KTHREAD 0x200000
#define MAX_LISTING (64 << 20)
#define BIT(signal) (1ULL << ((signal) - 1))
#define FAULT_SIGNALS (BIT(SIGILL) | BIT(SIGTRAP) | BIT(SIGABRT) | BIT(SIGBUS) | BIT(SIGFPE) | BIT(SIGSEGV))

/* The fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    STAT_PARENT = 4,
    STAT_FLAGS = 9,
    STAT_FAULTS_OF_CHILDREN = 11,
    STAT_USER_TIME = 14,
    STAT_SYSTEM_TIME,
    STAT_THREADS = 20,
    STAT_START = 22,
    STAT_CAUGHT_SIGNALS = 34,
    STAT_EXIT_STATUS = 52
};

bool process_read_status(uint32_t pid, struct process_status *status)
{
    char *text = proc_read(pid, "stat", NULL);
    char *name = text ? strchr(text, '(') : NULL, *at = text ? strrchr(text, ')') : NULL;
    if (!name || !at || strlen(at) < 4) {
        free(text);
        return false;
    }
    *status = (struct process_status){.is_zombie = at[2] == 'Z'};
    snprintf(status->name, sizeof(status->name), "%.*s", (int)(at - name - 1), name + 1);
    uint64_t fields[STAT_EXIT_STATUS + 1];
    at += 3;
    for (size_t i = STAT_PARENT; i < COUNT_OF(fields); i++)
        fields[i] = strtoull(at, &at, 10);
    status->parent = (uint32_t)fields[STAT_PARENT];
    status->threads = (uint32_t)fields[STAT_THREADS];
    status->cpu_time =
        (fields[STAT_USER_TIME] + fields[STAT_SYSTEM_TIME]) * (SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
    status->has_signal_handlers = fields[STAT_CAUGHT_SIGNALS] & ~FAULT_SIGNALS;
    status->awaits_signals = fields[STAT_CAUGHT_SIGNALS] & ~(FAULT_SIGNALS | BIT(SIGINT) | BIT(SIGCHLD));
    status->start_time = fields[STAT_START];
    status->flags = (uint32_t)fields[STAT_FLAGS];
    status->faults_of_children = fields[STAT_FAULTS_OF_CHILDREN];
    status->is_forked = fields[STAT_FLAGS] & PF_FORKNOEXEC;
    status->is_kernel_thread = fields[STAT_FLAGS] & PF_KTHREAD;
    status->is_zombie &= status->threads <= 1;
    status->killed_by = status->is_zombie ? fields[STAT_EXIT_STATUS] & 0x7f : 0;
    free(text);
    return true;
}

bool process_read_resident(uint32_t pid, struct resident_size *size)
{
    char *text = proc_read(pid, "statm", NULL), *at = text;
    if (!text)
        return false;
    strtoull(at, &at, 10);
    size->all = strtoull(at, &at, 10) * page_size();
    size->anonymous = size->all - strtoull(at, NULL, 10) * page_size();
    free(text);
    return size->all;
}

u64_vec process_read_epoll_data(uint32_t pid)
{
    u64_vec data = {0};
    descriptor_vec descriptors = descriptors_list(pid);
    vec_each(descriptor, &descriptors) {
        char *info =
            descriptor->kind == DESCRIPTOR_EPOLL ? descriptor_read_info(pid, descriptor->number) : NULL;
        for (char *at = info; at && (at = strstr(at, " data:"));)
            vec_push(&data, strtoull(at + strlen(" data:"), &at, 16));
        free(info);
    }
    vec_free(&descriptors);
    return data;
}

static uint32_t read_status_field(uint32_t tid, const char *label)
{
    char *text = proc_read(tid, "status", NULL), *line = text ? strstr(text, label) : NULL;
    uint32_t value = line ? (uint32_t)strtoul(line + strlen(label), NULL, 10) : 0;
    free(text);
    return value;
}

uint32_t process_of_thread(uint32_t tid)
{
    return read_status_field(tid, "\nTgid:");
}

uint32_t process_debugger(uint32_t pid)
{
    return read_status_field(pid, "\nTracerPid:");
}

int process_open_root(uint32_t tid)
{
    char path[40];
    snprintf(path, sizeof(path), "/proc/%u/root", tid);
    return descriptor_checked(open(path, O_PATH | O_CLOEXEC));
}

static u32_vec list_ids(const char *directory)
{
    u32_vec pids = {0};
    DIR *proc = opendir(directory);
    descriptor_checked(proc ? 0 : -1);
    for (struct dirent *entry; proc && (entry = readdir(proc));) {
        uint32_t pid = (uint32_t)strtoul(entry->d_name, NULL, 10);
        if (pid)
            vec_push(&pids, pid);
    }
    if (proc)
        closedir(proc);
    return pids;
}

u32_vec processes_all(void)
{
    return list_ids("/proc");
}

u32_vec process_thread_ids(uint32_t pid)
{
    char path[40];
    snprintf(path, sizeof(path), "/proc/%u/task", pid);
    return list_ids(path);
}

uint32_t process_any_thread(uint32_t pid)
{
    struct resident_size size;
    if (process_read_resident(pid, &size))
        return pid;
    u32_vec threads = process_thread_ids(pid);
    uint32_t tid = threads.count ? threads.items[threads.count - 1] : pid;
    vec_free(&threads);
    return tid;
}

/* Not every kernel has /proc/PID/task/TID/children. */
u32_vec processes_in_family(uint32_t pid)
{
    u32_vec all = processes_all(), family = {0};
    struct map first_child = {0}, next_sibling = {0};
    struct process_status status;
    vec_each(other, &all) {
        if (*other != pid && process_read_status(*other, &status) && status.parent) {
            map_put(&next_sibling, *other)->value = map_get(&first_child, status.parent);
            map_put(&first_child, status.parent)->value = *other;
        }
    }
    vec_push(&family, pid);
    for (size_t i = 0; i < family.count; i++)
        for (uint64_t child = map_get(&first_child, family.items[i]); child;
             child = map_get(&next_sibling, child))
            vec_push(&family, (uint32_t)child);
    map_free(&first_child);
    map_free(&next_sibling);
    vec_free(&all);
    return family;
}

static bool read_members(const char *directory, u32_vec *pids)
{
    char *path = must_format("%s/cgroup.procs", directory), *text = file_read(path, MAX_LISTING, NULL);
    free(path);
    if (!text)
        return false;
    /* Members outside our PID namespace are listed as 0. */
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        uint32_t pid = (uint32_t)strtoul(line, NULL, 10);
        if (pid)
            vec_push(pids, pid);
    }
    free(text);
    return true;
}

bool processes_in_cgroup(const char *directory, u32_vec *pids)
{
    if (!read_members(directory, pids))
        return false;
    DIR *listing = opendir(directory);
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        if (entry->d_type != DT_DIR || !strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
            continue;
        char *below = must_format("%s/%s", directory, entry->d_name);
        processes_in_cgroup(below, pids);
        free(below);
    }
    if (listing)
        closedir(listing);
    return true;
}

char *cgroup_directory(const char *name)
{
    static const char *const mounts[] = {"", "/sys/fs/cgroup/", "/sys/fs/cgroup/unified/"};
    for (size_t i = 0; *name && i < COUNT_OF(mounts); i++) {
        char *path = must_format("%s%s/cgroup.procs", mounts[i], name);
        if (!access(path, F_OK)) {
            *strrchr(path, '/') = 0;
            return path;
        }
        free(path);
    }
    return NULL;
}
