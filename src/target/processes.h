/* Finding processes, through /proc and the cgroup file system. */
#pragma once

#include "base/memory.h"

#define PF_FORKNOEXEC 0x40

struct process_status {
    char name[16];
    uint32_t parent;
    uint32_t threads;
    uint64_t cpu_time;
    uint64_t start_time;
    uint32_t flags;
    uint64_t faults_of_children; /* that it has waited for */
    bool is_forked;              /* and has not called exec since */
    bool is_kernel_thread;
    bool is_zombie;
    bool has_signal_handlers; /* other than for its own faults */
    bool awaits_signals;      /* and than for SIGINT and SIGCHLD */
    uint32_t killed_by;       /* of a zombie: the signal, or 0 */
};

bool process_read_status(uint32_t pid, struct process_status *status);
struct resident_size {
    uint64_t all, anonymous;
};

bool process_read_resident(uint32_t pid, struct resident_size *size);
/* What it has given epoll to keep for it, which may be pointers. */
u64_vec process_read_epoll_data(uint32_t pid);
/* The process that a thread id belongs to, or 0. */
uint32_t process_of_thread(uint32_t tid);
/* The first thread may have exited while the others go on. */
uint32_t process_any_thread(uint32_t pid);
u32_vec process_thread_ids(uint32_t pid);
/* The thread that has it under ptrace, or 0. */
uint32_t process_debugger(uint32_t pid);
/* An O_PATH descriptor; -1 if the thread is gone. */
int process_open_root(uint32_t tid);
u32_vec processes_all(void);
/* Parents come before their children. */
u32_vec processes_in_family(uint32_t pid);
/* Also those of the cgroups below it. errno says why not. */
bool processes_in_cgroup(const char *directory, u32_vec *pids);
/* Accepts a directory, or a name as /proc/PID/cgroup gives it. From malloc; NULL if there is no such cgroup.
 */
char *cgroup_directory(const char *name);
