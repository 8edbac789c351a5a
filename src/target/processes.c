#include "target/processes.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "arch/processor.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/map.h"
#include "target/descriptors.h"

#define PF_KTHREAD 0x200000
#define MAX_CGROUP_LIST_SIZE (64 << 20)

#define SIGNAL_BIT(signal) (1ULL << ((signal) - 1))
#define FAULT_SIGNALS                                                                                        \
    (SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGABRT) | SIGNAL_BIT(SIGBUS) |                   \
     SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGSEGV))
#define ROUTINE_SIGNALS (SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGCHLD))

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

/* The text is "PID (NAME) STATE" and then numbers. The name may have any character, so only the last
 * parenthesis is sure to end it. */
static bool parse_stat(char *text, struct process_status *status)
{
    char *opening = strchr(text, '(');
    char *closing = strrchr(text, ')');
    if (!opening || !closing || strlen(closing) < strlen(") S "))
        return false;
    const char *name = opening + 1;
    char *state = closing + strlen(") ");
    uint64_t fields[STAT_EXIT_STATUS + 1];
    char *at = state + 1;
    for (size_t i = STAT_PARENT; i < COUNT_OF(fields); i++)
        fields[i] = strtoull(at, &at, 10);

    uint64_t tick = SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
    uint64_t caught_signals = fields[STAT_CAUGHT_SIGNALS] & ~FAULT_SIGNALS;
    *status = (struct process_status){
        .parent = (uint32_t)fields[STAT_PARENT],
        .threads = (uint32_t)fields[STAT_THREADS],
        .cpu_time = (fields[STAT_USER_TIME] + fields[STAT_SYSTEM_TIME]) * tick,
        .start_time = fields[STAT_START],
        .flags = (uint32_t)fields[STAT_FLAGS],
        .faults_of_children = fields[STAT_FAULTS_OF_CHILDREN],
        .is_forked = fields[STAT_FLAGS] & PF_FORKNOEXEC,
        .is_kernel_thread = fields[STAT_FLAGS] & PF_KTHREAD,
        /* The state is only that of the first thread, which may have exited before the others. */
        .is_zombie = *state == 'Z' && fields[STAT_THREADS] <= 1,
        .is_runnable = *state == 'R',
        .is_stopped = *state == 'T' || *state == 't',
        .has_signal_handlers = caught_signals != 0,
        .awaits_signals = (caught_signals & ~ROUTINE_SIGNALS) != 0,
    };
    snprintf(status->name, sizeof(status->name), "%.*s", (int)(closing - name), name);
    if (status->is_zombie)
        status->killed_by = WTERMSIG(fields[STAT_EXIT_STATUS]);
    return true;
}

bool process_read_status(uint32_t pid, struct process_status *status)
{
    char *text = proc_read(pid, "stat", NULL);
    bool is_read = text && parse_stat(text, status);
    free(text);
    return is_read;
}

bool process_read_resident(uint32_t pid, struct resident_size *size)
{
    char *text = proc_read(pid, "statm", NULL);
    if (!text)
        return false;
    char *at = text + strcspn(text, " "); /* past the virtual size */
    uint64_t resident_pages = strtoull(at, &at, 10);
    uint64_t file_or_shared_pages = strtoull(at, NULL, 10);
    free(text);
    size->all = resident_pages * page_size();
    size->anonymous = (resident_pages - file_or_shared_pages) * page_size();
    return resident_pages > 0;
}

/* `label` begins a line of /proc/PID/status that has a size in kB. */
static uint64_t bytes_after_label(const char *status, const char *label)
{
    const char *line = strstr(status, label);
    return line ? strtoull(line + strlen(label), NULL, 10) * 1024 : 0;
}

bool process_read_memory_counters(uint32_t pid, struct memory_counters *counters)
{
    char *status = proc_read(process_any_thread(pid), "status", NULL);
    if (!status)
        return false;
    *counters = (struct memory_counters){.resident = bytes_after_label(status, "\nVmRSS:"),
                                         .of_files = bytes_after_label(status, "\nRssFile:"),
                                         .peak = bytes_after_label(status, "\nVmHWM:")};
    free(status);
    return counters->resident > 0;
}

/* An epoll instance's fdinfo has a line for each file that it watches, with the word that came with it. */
static void append_epoll_data(uint32_t pid, uint64_t epoll, u64_vec *data)
{
    static const char label[] = " data:";
    char *info = descriptor_read_info(pid, epoll);
    if (!info)
        return;
    for (const char *at = strstr(info, label); at; at = strstr(at + 1, label))
        vec_push(data, strtoull(at + strlen(label), NULL, 16));
    free(info);
}

u64_vec process_read_epoll_data(uint32_t pid)
{
    u64_vec data = {0};
    descriptor_vec descriptors = descriptors_list(pid);
    vec_each(descriptor, &descriptors)
        if (descriptor->kind == DESCRIPTOR_EPOLL)
            append_epoll_data(pid, descriptor->number, &data);
    vec_free(&descriptors);
    return data;
}

/* Returns the number that follows the label in /proc/TID/status, or 0. */
static uint32_t read_status_field(uint32_t tid, const char *label)
{
    char *text = proc_read(tid, "status", NULL);
    if (!text)
        return 0;
    const char *line = strstr(text, label);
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

/* Lists the entries of a directory whose names are numbers. */
static u32_vec list_ids(const char *path)
{
    u32_vec ids = {0};
    DIR *directory = opendir(path);
    if (!directory) {
        /* This counts a shortage if errno says that we have run out of descriptors. */
        descriptor_checked(-1);
        return ids;
    }
    for (struct dirent *entry = readdir(directory); entry; entry = readdir(directory)) {
        uint32_t id = (uint32_t)strtoul(entry->d_name, NULL, 10);
        if (id)
            vec_push(&ids, id);
    }
    closedir(directory);
    return ids;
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
    /* A thread that has exited no longer has the memory. */
    struct resident_size size;
    if (process_read_resident(pid, &size))
        return pid;
    u32_vec threads = process_thread_ids(pid);
    uint32_t tid = threads.count ? threads.items[threads.count - 1] : pid;
    vec_free(&threads);
    return tid;
}

/* Not every kernel has /proc/PID/task/TID/children, so this builds the tree from each process's parent. */
u32_vec processes_in_family(uint32_t pid)
{
    u32_vec all = processes_all();
    struct map first_child = {0};
    struct map next_sibling = {0};
    vec_each(other, &all) {
        /* The process itself is nobody's child here, so that a reused pid cannot close a circle. */
        struct process_status status;
        if (*other == pid || !process_read_status(*other, &status) || !status.parent)
            continue;
        map_put(&next_sibling, *other)->value = map_get(&first_child, status.parent);
        map_put(&first_child, status.parent)->value = *other;
    }

    /* The list is its own queue: each member adds its children at the end. */
    u32_vec family = {0};
    vec_push(&family, pid);
    for (size_t i = 0; i < family.count; i++) {
        uint64_t child = map_get(&first_child, family.items[i]);
        for (; child; child = map_get(&next_sibling, child))
            vec_push(&family, (uint32_t)child);
    }
    map_free(&first_child);
    map_free(&next_sibling);
    vec_free(&all);
    return family;
}

static bool read_members(const char *directory, u32_vec *pids)
{
    char *path = must_format("%s/cgroup.procs", directory);
    char *text = file_read(path, MAX_CGROUP_LIST_SIZE, NULL);
    free(path);
    if (!text)
        return false;
    /* Members outside our PID namespace are listed as 0. */
    for (char *rest = text; rest;) {
        uint32_t pid = (uint32_t)strtoul(strsep(&rest, "\n"), NULL, 10);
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
    if (!listing)
        return true;
    for (struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        if (entry->d_type != DT_DIR || !strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
            continue;
        char *below = must_format("%s/%s", directory, entry->d_name);
        processes_in_cgroup(below, pids);
        free(below);
    }
    closedir(listing);
    return true;
}

char *cgroup_directory(const char *name)
{
    static const char *const mounts[] = {"", "/sys/fs/cgroup/", "/sys/fs/cgroup/unified/"};
    if (!*name)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(mounts); i++) {
        char *path = must_format("%s%s/cgroup.procs", mounts[i], name);
        if (access(path, F_OK) == 0) {
            *strrchr(path, '/') = 0;
            return path;
        }
        free(path);
    }
    return NULL;
}
