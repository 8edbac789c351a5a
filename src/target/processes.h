/* Finds processes and reads their state, through /proc and the cgroup file system.
 *
 * Ids are those of our own PID namespace. A process may exit at any moment, and is then simply not found. The
 * caller frees each vector that is returned. */
#pragma once

#include "base/memory.h"

/* Among the kernel's flags for a task: it has not called exec since its fork. */
#define PF_FORKNOEXEC 0x40

struct process_status {
    char name[16];
    uint32_t parent;
    uint32_t threads;
    uint64_t cpu_time;           /* in nanoseconds */
    uint64_t start_time;         /* in clock ticks since the boot */
    uint32_t flags;              /* the kernel's PF_ flags */
    uint64_t faults_of_children; /* the page faults of all that it has reaped, so it rises with each */
    bool is_forked;              /* it has not called exec since its fork */
    bool is_kernel_thread;
    bool is_zombie;           /* all of its threads have exited */
    bool is_runnable;         /* its first thread runs, or waits for a processor */
    bool is_stopped;          /* by a signal or a debugger */
    bool has_signal_handlers; /* for any signal but those of its own faults */
    bool awaits_signals;      /* the same, without SIGINT and SIGCHLD, which many programs catch anyway */
    uint32_t killed_by;       /* the signal that has made it a zombie, or 0 */
};

/* Returns false if the process is gone. */
bool process_read_status(uint32_t pid, struct process_status *status);

/* In bytes. */
struct resident_size {
    uint64_t all, anonymous;
};

/* Returns false if it has no memory, as a kernel thread or a thread that has exited. */
bool process_read_resident(uint32_t pid, struct resident_size *size);
/* In bytes. */
struct memory_counters {
    uint64_t resident, of_files;
    uint64_t peak; /* the largest resident size since its exec */
};

/* The same, from a slower source that has more. */
bool process_read_memory_counters(uint32_t pid, struct memory_counters *counters);
/* Lists the words that it has registered with epoll. They may be its only pointers to some blocks. */
u64_vec process_read_epoll_data(uint32_t pid);
/* Returns the process that a thread belongs to, or 0. */
uint32_t process_of_thread(uint32_t tid);
/* Returns a thread through which the process can be read. That is the first, unless it has exited while
 * others go on. */
uint32_t process_any_thread(uint32_t pid);
u32_vec process_thread_ids(uint32_t pid);
/* Returns the thread that has the process under ptrace, or 0. */
uint32_t process_debugger(uint32_t pid);
/* Opens the thread's root directory with O_PATH. Returns -1 if the thread is gone. */
int process_open_root(uint32_t tid);

u32_vec processes_all(void);
/* Lists the process and all of its descendants, with parents before their children. */
u32_vec processes_in_family(uint32_t pid);
/* Appends the processes of a cgroup and of those below it. Returns false and sets errno if the cgroup itself
 * cannot be read. */
bool processes_in_cgroup(const char *directory, u32_vec *pids);
/* Returns a cgroup's directory, which the caller frees, or NULL if there is no such cgroup. `name` is that
 * directory, or a name as /proc/PID/cgroup gives it. */
char *cgroup_directory(const char *name);
