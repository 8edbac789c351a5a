/* Iterators over the kernel's tasks, which userspace reads like files. They stop no thread. Two serve the
 * search for hangs: one lists threads, and one counts the references to an open file. The third measures all
 * processes, for the sentinel. */
#pragma once

#include "open_file.h"
#include "other_threads.bpf.h"
#include "out_of_memory.bpf.h"

#define FILE_TYPE_MASK 0170000
#define FILE_TYPE_SOCKET 0140000
#define FILE_TYPE_PIPE 0010000
#define FMODE_WRITE 0x2
/* A memory limit of more pages than this stands for none. */
#define NO_LIMIT (1ULL << 46)

const volatile __u64 scope_id; /* of the sentinel's cgroup, or 0 */

/* Userspace sets these before it runs count_open_file(). */
__u32 counted_tid, counted_descriptor;

/* Whether the task is in the sentinel's cgroup, or in one below it. */
static __always_inline bool is_in_scope(struct task_struct *task)
{
    struct cgroup *group = BPF_CORE_READ(task, cgroups, dfl_cgrp);
    for (int depth = 0; depth <= MAX_CGROUP_DEPTH && group; depth++) {
        if (BPF_CORE_READ(group, kn, id) == scope_id)
            return true;
        group = (struct cgroup *)BPF_CORE_READ(group, self.parent);
    }
    return false;
}

/* The tracer lists itself to try the iterator out. */
static __always_inline bool is_listed(struct task_struct *task)
{
    bool is_kernel_thread_or_dead = !task->mm;
    if (is_kernel_thread_or_dead)
        return false;
    return !scope_id || visible_pid(task) == tracer_pid || is_in_scope(task);
}

/* Whether `fd` is a socket with a timeout for sending or receiving. Userspace could ask only by taking a copy
 * of the socket, which would move it into the tracer's cgroup. */
static __always_inline bool has_socket_timeout(struct task_struct *task, __u64 fd)
{
    const long no_timeout = __LONG_MAX__;
    struct file *file = file_of(task, fd);
    if (!file || (BPF_CORE_READ(file, f_inode, i_mode) & FILE_TYPE_MASK) != FILE_TYPE_SOCKET)
        return false;
    struct socket *outer = BPF_CORE_READ(file, private_data);
    struct sock *socket = BPF_CORE_READ(outer, sk);
    return BPF_CORE_READ(socket, sk_rcvtimeo) != no_timeout ||
           BPF_CORE_READ(socket, sk_sndtimeo) != no_timeout;
}

/* Whether alarm() or ITIMER_REAL is running. Kernels differ in how a timer records that. */
static __always_inline bool has_alarm(struct task_struct *task)
{
    const void *timer = &BPF_CORE_READ(task, signal)->real_timer;
    const struct hrtimer___with_flags *with_flags = timer;
    const struct hrtimer___with_state *with_state = timer;
    return bpf_core_field_exists(with_flags->is_queued) ? BPF_CORE_READ(with_flags, is_queued)
                                                        : BPF_CORE_READ(with_state, state);
}

/* Describes threads without stopping them. A running thread's registers are those of
 * its last entry into the kernel. */
SEC("iter/task")
int list_threads(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task || !is_listed(task))
        return 0;
    /* An old kernel cannot limit an iterator to one process. */
    if (OLD_KERNEL && control.listed_pid && visible_pid(task) != control.listed_pid)
        return 0;
    struct pid *pid = task->thread_pid;
    struct upid *inner = upid_at(BPF_CORE_READ(task, thread_pid), pid->level);
    struct hw_thread out = {
        .pid = visible_pid(task),
        .tid = visible_id(task),
        .inner_tid = BPF_CORE_READ(inner, nr),
        .state = state_of(task),
        .task_flags = task->flags,
        .is_debugged = task->ptrace != 0,
        .has_alarm = has_alarm(task),
        .switches = task->nvcsw + task->nivcsw,
        /* A fork changes the end of the list, and reaping adds to the children's page faults. */
        .children_mark = (__u64)BPF_CORE_READ(task, children.prev) + task->signal->cmin_flt,
        .thread_pointer = arch_thread_pointer(task),
    };
    bpf_probe_read_kernel(out.registers, sizeof(struct pt_regs), registers_of(task));
    out.has_socket_timeout =
        has_socket_timeout(task, arch_syscall_argument((const struct pt_regs *)out.registers, 0));
    const struct thread *thread = thread_of(task, /*may_create=*/false);
    if (thread)
        __builtin_memcpy(out.slots, thread->slots, sizeof(out.slots));
    bpf_seq_write(context->meta->seq, &out, sizeof(out));
    return 0;
}

/* Since Linux 6.13 the field has another name, and counts from -1. */
static __always_inline __u64 references_to(const struct file *file)
{
    const struct file___plain_count *older = (void *)file;
    const struct file___with_ref *newer = (void *)file;
    if (bpf_core_field_exists(older->f_count))
        return BPF_CORE_READ(older, f_count.counter);
    return BPF_CORE_READ(newer, f_ref.refcnt.counter) + 1;
}

static __always_inline __u32 count_pipe_ends_like(const struct file *file)
{
    if ((BPF_CORE_READ(file, f_inode, i_mode) & FILE_TYPE_MASK) != FILE_TYPE_PIPE)
        return 0;
    const struct pipe_inode_info *pipe = BPF_CORE_READ(file, private_data);
    if (BPF_CORE_READ(file, f_mode) & FMODE_WRITE)
        return BPF_CORE_READ(pipe, writers);
    return BPF_CORE_READ(pipe, readers);
}

/* Describes one descriptor's open file. It takes no reference, which would change the count. */
SEC("iter/task")
int count_open_file(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task || visible_id(task) != counted_tid)
        return 0;
    const struct file *file = file_of(task, counted_descriptor);
    if (!file)
        return 0;
    const struct files_struct *table = BPF_CORE_READ(task, files);
    struct hw_open_file out = {
        .file_id = hw_mix(0, (__u64)file),
        .table_id = hw_mix(0, (__u64)table),
        .references = references_to(file),
        .table_users = BPF_CORE_READ(table, count.counter),
        .pipe_ends = count_pipe_ends_like(file),
    };
    bpf_seq_write(context->meta->seq, &out, sizeof(out));
    return 0;
}

/* Among the memory limits of the task's cgroup and its ancestors. Of equal ones, the outermost counts. */
static __always_inline void find_lowest_limit(struct task_struct *task, struct hw_process_figures *out)
{
    struct page_counter *counter = cgroup_memory_counter(task);
    for (int depth = 0; depth < MAX_CGROUP_DEPTH && counter; depth++) {
        __u64 limit = BPF_CORE_READ(counter, max);
        __u64 lowest_so_far = out->limit ? out->limit : NO_LIMIT;
        if (limit <= lowest_so_far) {
            out->limit = limit;
            /* Hashed, so as not to give away a kernel address. */
            out->limit_holder = hw_mix(0, (__u64)counter);
            out->limit_usage = BPF_CORE_READ(counter, usage.counter);
        }
        counter = BPF_CORE_READ(counter, parent);
    }
}

/* Gives the CPU time of each thread, and the sizes of each process. That costs a tenth of what it would
 * through /proc. */
SEC("iter/task")
int sentinel_list_processes(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task || !is_listed(task))
        return 0;
    struct hw_process_figures out = {.pid = visible_pid(task), .cpu_time = task->se.sum_exec_runtime};
    bool is_first_thread = task->pid == task->tgid;
    if (is_first_thread) {
        out.parent = visible_pid(BPF_CORE_READ(task, real_parent));
        out.cpu_time += task->signal->sum_sched_runtime;
        out.start_time = task->start_time;
        out.anonymous = memory_counter(BPF_CORE_READ(task, mm), ANONYMOUS_PAGES);
        out.shared = memory_counter(BPF_CORE_READ(task, mm), SHARED_PAGES);
        BPF_CORE_READ_STR_INTO(&out.name, task, comm);
        find_lowest_limit(task, &out);
    }
    bpf_seq_write(context->meta->seq, &out, sizeof(out));
    return 0;
}
