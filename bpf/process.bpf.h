/* Forks, execs and exits of processes and threads, from tracepoints. These programs run for the whole
 * host, so each returns at once if the process is not traced. */
#pragma once

#include "init.bpf.h"
#include "out_of_memory.bpf.h"
#include "short_pause.bpf.h"

/* A record whose tail is a name. */
struct task_record {
    struct hw_record record;
    char name[HW_NAME_SIZE];
};

/* Starts a record for a task that need not have hit any probe. Returns its process, or NULL if that is not
 * traced. The record's `pid` is set in either case. */
static __always_inline struct hw_process *
begin_task_record(struct hw_record *record, struct task_struct *task, enum hw_record_type type)
{
    record->pid = visible_pid(task);
    struct hw_process *process = bpf_map_lookup_elem(&processes, &record->pid);
    if (!process || !control.enabled)
        return NULL;
    fill_record(record, process, type);
    record->tid = visible_id(task);
    return process;
}

static __always_inline void send_task_record(struct hw_process *process, void *record, __u32 size)
{
    /* Userspace must hear of a process soon, to keep it probed and to let go of its files. */
    __u8 type = ((const struct hw_record *)record)->type;
    bool is_about_thread = type == HW_NEW_THREAD || type == HW_THREAD_EXIT;
    if (bpf_ringbuf_output(&ring, record, size, is_about_thread ? BPF_RB_NO_WAKEUP : wake_reader()))
        count_loss(process);
}

/* A new process is traced as its parent is, and at first shares its parent's code epoch. */
SEC("tp_btf/sched_process_fork")
int BPF_PROG(on_fork, struct task_struct *parent, struct task_struct *child)
{
    struct hw_record record;
    struct hw_process *process = begin_task_record(&record, parent, HW_NEW_THREAD);
    if (!process)
        return 0;
    __u32 id = visible_id(child);
    record.child.id = id;
    bool is_new_process = child->tgid != parent->tgid;
    if (is_new_process) {
        struct hw_process copy = {.epoch = record.epoch,
                                  .lost = record.lost,
                                  .needs_sync = process->needs_sync,
                                  .python = process->python,
                                  .is_withdrawn = process->is_withdrawn,
                                  .code_pages = process->code_pages,
                                  .mangled_link_score = process->mangled_link_score,
                                  .memory_owner = child->mm == parent->mm ? record.pid : 0};
        if (bpf_map_update_elem(&processes, &id, &copy, BPF_ANY)) {
            __sync_fetch_and_add(&control.untracked, 1);
            return 0;
        }
        process->owns_epoch = false;
        record.type = HW_NEW_PROCESS;
        if (copy.is_withdrawn)
            record.flags |= HW_WITHDRAWN;
        if (child->mm == parent->mm)
            record.flags |= HW_SHARES_MEMORY;
        if (parent->signal->live.counter > 1)
            record.flags |= HW_THREADED;
    }
    send_task_record(process, &record, sizeof(record));
    return 0;
}

/* A static program may be a binary translator, and must not start with breakpoints unless userspace has
 * examined it. That has happened if the thread was paused in libc's exec. A dynamic program starts in its
 * loader. */
static __always_inline bool is_unexamined_static_program(struct task_struct *task,
                                                         const struct hw_process *process,
                                                         const struct thread *thread)
{
    if (!may_probe || process->is_withdrawn)
        return false;
    if (thread && thread->record.type == HW_EXECVE && thread->record.ticket)
        return false;
    __u64 entry = arch_ip(registers_of(task));
    return entry >= BPF_CORE_READ(task, mm, start_code) && entry < BPF_CORE_READ(task, mm, end_code);
}

/* Forgets all that belonged to the old program. The thread may have taken over the id of the first. */
SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *task)
{
    struct task_record exec;
    struct hw_process *process = begin_task_record(&exec.record, task, HW_EXEC);
    if (!process)
        return 0;
    process->epoch = new_epoch();
    process->needs_sync = 1;
    process->code_pages = 0;
    process->owns_epoch = true;
    process->calls_seen = 0;
    process->python = 0;
    process->mangled_link_score = 0;
    process->spare_pauses = 0;
    process->size_query_score = 0;
    process->memory_owner = 0;
    forget_fault(task);
    struct thread *thread = thread_of(task, /*may_create=*/false);
    if (thread) {
        thread->tid = exec.record.tid;
        thread->pending = 0;
        thread->pool_calls[0].sp = 0;
        thread->last_hit_ip = 0;
        thread->last_call.sp = 0;
        __builtin_memset(thread->slots, 0, sizeof(thread->slots));
    }
    exec.record.exec.inode = BPF_CORE_READ(task, mm, exe_file, f_inode, i_ino);
    bpf_get_current_comm(exec.name, sizeof(exec.name));
    if (is_unexamined_static_program(task, process, thread))
        send_with_short_pause(process, &exec, sizeof(exec));
    else
        send_task_record(process, &exec, sizeof(exec));
    return 0;
}

static __always_inline void send_exit(struct task_struct *task)
{
    struct task_record end;
    struct hw_process *process = begin_task_record(&end.record, task, HW_THREAD_EXIT);
    bool is_last_thread = task->signal->live.counter == 0;
    if (!process) {
        /* If the tracer itself is killed, its probes take a while to close. Nobody must wait for it
         * meanwhile. */
        if (is_last_thread && end.record.pid == tracer_pid)
            control.enabled = 0;
        return;
    }
    struct thread *thread = thread_of(task, /*may_create=*/false);
    if (thread)
        stop_waiting(thread);
    if (thread && thread->last_call_role == HW_ROLE_FREE)
        process->unchecked_free = thread->last_call.pointer;
    end.record.thread_exit.thread_pointer = arch_thread_pointer(task);
    bpf_get_current_comm(end.name, sizeof(end.name));
    if (is_last_thread) {
        send_if_out_of_memory(task, process);
        end.record.type = HW_PROCESS_EXIT;
        end.record.process_exit.user = bpf_get_current_uid_gid();
        end.record.process_exit.wait_status = task->exit_code;
    }
    send_task_record(process, &end, sizeof(end));
    if (is_last_thread)
        bpf_map_delete_elem(&processes, &end.record.pid);
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(on_exit, struct task_struct *task)
{
    send_exit(task);
    forget_task(task);
    return 0;
}
