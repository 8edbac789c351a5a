/* The lives of processes and threads, from tracepoints. These run for the whole host, so each leaves at
 * once if the process is not traced. */
#pragma once

#include "init.bpf.h"

struct task_record {
    struct hw_record record;
    char name[16];
};

static __always_inline struct hw_process *
begin_task_record(struct hw_record *record, struct task_struct *task, enum hw_record_type type)
{
    record->pid = visible_pid(task);
    struct hw_process *process = bpf_map_lookup_elem(&processes, &record->pid);
    if (!process || !control.enabled)
        return NULL;
    fill_record(record, process, type, 0, 0);
    record->tid = visible_id(task);
    return process;
}

static __always_inline void send_task_record(struct hw_process *process, void *record, __u32 size)
{
    /* Userspace keeps each process's memory readable, and must begin and end that soon. */
    __u8 type = ((const struct hw_record *)record)->type;
    if (bpf_ringbuf_output(&ring, record, size,
                           type == HW_NEW_THREAD || type == HW_THREAD_EXIT ? BPF_RB_NO_WAKEUP
                                                                           : wake_reader()))
        count_loss(process);
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(on_fork, struct task_struct *parent, struct task_struct *child)
{
    struct hw_record record;
    struct hw_process *process = begin_task_record(&record, parent, HW_NEW_THREAD);
    if (!process)
        return 0;
    __u32 id = visible_id(child);
    record.address = id;
    if (child->tgid != parent->tgid) {
        struct hw_process copy = {.epoch = record.epoch,
                                  .lost = record.lost,
                                  .needs_sync = process->needs_sync,
                                  .python = process->python,
                                  .has_mangled_links = process->has_mangled_links};
        if (bpf_map_update_elem(&processes, &id, &copy, BPF_ANY)) {
            __sync_fetch_and_add(&control.untracked, 1);
            return 0;
        }
        record.type = HW_NEW_PROCESS;
        if (child->mm == parent->mm)
            record.flags |= HW_SHARES_MEMORY;
        if (parent->signal->live.counter > 1)
            record.flags |= HW_THREADED;
    }
    send_task_record(process, &record, sizeof(record));
    return 0;
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *task)
{
    struct task_record exec;
    struct hw_process *process = begin_task_record(&exec.record, task, HW_EXEC);
    if (!process)
        return 0;
    process->epoch = new_epoch();
    process->needs_sync = 1;
    process->calls_seen = 0;
    process->python = 0;
    process->has_mangled_links = false;
    bpf_task_storage_delete(&faults, task);
    struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);
    if (thread) {
        thread->tid = exec.record.tid;
        thread->pending = 0;
        thread->last_hit_ip = 0;
        thread->last_call.sp = 0;
        __builtin_memset(thread->slots, 0, sizeof(thread->slots));
    }
    exec.record.address = BPF_CORE_READ(task, mm, exe_file, f_inode, i_ino);
    bpf_get_current_comm(exec.name, sizeof(exec.name));
    send_task_record(process, &exec, sizeof(exec));
    return 0;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(on_exit, struct task_struct *task)
{
    struct hw_record record;
    struct hw_process *process = begin_task_record(&record, task, HW_THREAD_EXIT);
    bool is_last = task->signal->live.counter == 0;
    if (!process) {
        /* A killed tracer's probes take a while to close; nobody must wait for it meanwhile. */
        if (is_last && record.pid == tracer_pid)
            control.enabled = 0;
        return 0;
    }
    struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);
    if (thread && thread->wait_reason != WAIT_NONE)
        __sync_fetch_and_add(&control.waiters, -1);
    if (is_last) {
        record.type = HW_PROCESS_EXIT;
        record.size = task->exit_code;
    }
    send_task_record(process, &record, sizeof(record));
    if (is_last)
        bpf_map_delete_elem(&processes, &record.pid);
    return 0;
}

/* Describes the threads of one process without stopping them. A running thread's registers are those of
 * its last entry into the kernel. */
SEC("iter/task")
int list_threads(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task || !task->mm)
        return 0;
    struct pid *pid = task->thread_pid;
    struct upid *inner = upid_at(BPF_CORE_READ(task, thread_pid), pid->level);
    struct hw_thread out = {
        .tid = visible_id(task),
        .inner_tid = BPF_CORE_READ(inner, nr),
        .state = task->__state,
        .task_flags = task->flags,
        .is_debugged = task->ptrace,
        .switches = task->nvcsw + task->nivcsw,
        .children_mark = (__u64)BPF_CORE_READ(task, children.prev) + task->signal->cmin_flt,
        .thread_pointer = arch_thread_pointer(task),
    };
    bpf_probe_read_kernel(out.registers, sizeof(out.registers), (const void *)bpf_task_pt_regs(task));
    const struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);
    if (thread)
        __builtin_memcpy(out.slots, thread->slots, sizeof(out.slots));
    bpf_seq_write(context->meta->seq, &out, sizeof(out));
    return 0;
}
