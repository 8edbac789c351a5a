/* The lives of processes and threads, from tracepoints. These run for the whole host, so each leaves at
 * once if the process is not traced. */
#pragma once

#include "init.bpf.h"

#define SIGILL 4
#define SIGTRAP 5
#define SIGBUS 7
#define SIGFPE 8
#define SIGSEGV 11
#define FAULT_SIGNALS (1 << SIGILL | 1 << SIGTRAP | 1 << SIGBUS | 1 << SIGFPE | 1 << SIGSEGV)
#define GENERAL_REGISTERS (HW_RDI + 1)
#define CHUNKS_A_REGISTER 2
#define CHUNKS_AT_POINTER 8
#define MAX_ALLOCATOR_STACK 16384

/* The start of siginfo, which is ABI. */
struct signal_info {
    int number, error, code, padding;
    __u64 address;
};

struct task_record {
    struct hw_record record;
    char name[16];
};

static __always_inline struct hw_process *begin_task_record(struct hw_record *record, struct task_struct *task,
                                                            enum hw_record_type type)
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
    if (bpf_ringbuf_output(&ring, record, size, BPF_RB_NO_WAKEUP))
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
        struct hw_process copy = {
            .layout = record.layout, .lost = record.lost, .needs_sync = process->needs_sync};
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
    process->layout = new_layout();
    process->needs_sync = 1;
    process->cuda_calls_seen = 0;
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

static __always_inline bool may_be_in_allocator(const struct thread *thread, __u64 sp)
{
    __u64 word;
    return thread && thread->last_call.sp - sp < MAX_ALLOCATOR_STACK &&
           !hw_read_memory(&word, sizeof(word), thread->last_call.sp) &&
           (word == thread->last_call.return_address || hw_is_trampoline(word));
}

/* Nothing can wait here, so what userspace will need is copied: the stack, and the memory around the
 * registers and the pointer that was being freed. */
static __always_inline void send_crash(struct hw_process *process, struct hw_record *record,
                                       const struct thread *thread, const struct pt_regs *registers)
{
    const __u32 head = sizeof(*record) + sizeof(struct hw_death);
    const __u32 heap_chunks = GENERAL_REGISTERS * CHUNKS_A_REGISTER + CHUNKS_AT_POINTER;
    __u64 sp = registers->sp, pointer = thread ? thread->last_call.pointer : 0;
    __u32 chunks = stack_chunks(sp, HW_CRASH_STACK_CHUNKS, HW_STACK_CHUNKS), offset = head;
    struct bpf_dynptr out;
    struct hw_death *death = NULL;

    if (!bpf_ringbuf_reserve_dynptr(&ring, head + (heap_chunks + chunks) * sizeof(struct hw_chunk), 0, &out))
        death = bpf_dynptr_data(&out, sizeof(*record), sizeof(*death));
    if (!death) {
        bpf_ringbuf_discard_dynptr(&out, 0);
        count_loss(process);
        return;
    }
    fill_death(death, thread, registers);
    bpf_dynptr_write(&out, 0, record, sizeof(*record), 0);
    for (__u32 i = 0; i < GENERAL_REGISTERS * CHUNKS_A_REGISTER; i++, offset += sizeof(struct hw_chunk)) {
        __u64 value = 0;
        bpf_probe_read_kernel(&value, sizeof(value), (const __u64 *)registers + i / CHUNKS_A_REGISTER);
        copy_chunk(&out, offset, value - HW_CHUNK / 2 + i % CHUNKS_A_REGISTER * HW_CHUNK);
    }
    for (__u32 i = 0; i < CHUNKS_AT_POINTER; i++, offset += sizeof(struct hw_chunk))
        copy_chunk(&out, offset, pointer - 2 * HW_CHUNK + i * HW_CHUNK);
    for (__u32 i = 0; i < HW_CRASH_STACK_CHUNKS && i < chunks; i++, offset += sizeof(struct hw_chunk))
        copy_chunk(&out, offset, sp + i * HW_CHUNK);
    bpf_ringbuf_submit_dynptr(&out, BPF_RB_FORCE_WAKEUP);
}

SEC("tp_btf/signal_deliver")
int BPF_PROG(on_signal, int number, void *raw_info, struct k_sigaction *action)
{
    if (number >= 32 || !(FAULT_SIGNALS >> number & 1))
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    struct hw_record record;
    struct hw_process *process = begin_task_record(&record, task, HW_DEATH);
    if (!process)
        return 0;

    const struct pt_regs *registers = (const struct pt_regs *)bpf_task_pt_regs(task);
    const struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);
    struct signal_info info = {};
    bpf_probe_read_kernel(&info, sizeof(info), raw_info);
    if (!BPF_CORE_READ(action, sa.sa_handler))
        record.flags |= HW_FATAL;
    if (info.code > 0)
        record.flags |= HW_FAULT;
    /* Virtual machines take and handle faults all day. */
    if (!(record.flags & HW_FATAL) && !(info.code > 0 && may_be_in_allocator(thread, registers->sp)))
        return 0;
    record.address = info.code > 0 ? info.address : 0;
    record.size = number;
    send_crash(process, &record, thread, registers);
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
        .switches = task->nvcsw + task->nivcsw,
        .children_mark = (__u64)BPF_CORE_READ(task, children.prev) + task->signal->cmin_flt,
        .thread_pointer = task->thread.fsbase,
    };
    bpf_probe_read_kernel(out.registers, sizeof(out.registers), (const void *)bpf_task_pt_regs(task));
    const struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);
    if (thread)
        __builtin_memcpy(out.slots, thread->slots, sizeof(out.slots));
    bpf_seq_write(context->meta->seq, &out, sizeof(out));
    return 0;
}
