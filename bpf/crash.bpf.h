/* Faults, watchpoints and all that the sentinel sees: moments at which a thread cannot be paused. */
#pragma once

#include "process.bpf.h"
#include "sentinel.bpf.h"

#define SI_TKILL (-6)
#define SIGILL 4
#define SIGTRAP 5
#define SIGBUS 7
#define SIGFPE 8
#define SIGSEGV 11
#define FAULT_SIGNALS (1 << SIGILL | 1 << SIGTRAP | 1 << SIGBUS | 1 << SIGFPE | 1 << SIGSEGV)
#define CHUNKS_A_REGISTER 2
#define CHUNKS_AT_POINTER 8

/* The start of siginfo, which is ABI. */
struct signal_info {
    int number, error, code, padding;
    __u64 address;
};

/* For a signal that has no such information, the kernel passes a small constant. */
static __always_inline void read_signal_info(struct signal_info *info, const void *raw)
{
    if ((__u64)raw >= HW_PAGE)
        count_if_failed(bpf_probe_read_kernel(info, sizeof(*info), raw));
}

static __always_inline bool may_be_in_allocator(const struct thread *thread, __u64 sp)
{
    __u64 word;
    return thread && thread->last_call.sp - sp < HW_MAX_ALLOCATOR_STACK &&
           !hw_read_memory(&word, sizeof(word), thread->last_call.sp) &&
           (word == thread->last_call.return_address || hw_is_trampoline(word));
}

/* Nothing can wait here, so what userspace will need is copied: the stack, and the memory around the
 * registers and the pointer that was being freed. */
static __always_inline void send_crash(struct hw_process *process, struct hw_record *record,
                                       struct thread *thread, const struct pt_regs *registers)
{
    const __u32 head = sizeof(*record) + sizeof(struct hw_crash);
    const __u32 heap_chunks = HW_GENERAL_REGISTERS * CHUNKS_A_REGISTER + CHUNKS_AT_POINTER;
    __u64 sp = arch_sp(registers), pointer = thread ? thread->last_call.pointer : 0;
    __u32 chunks = stack_chunks(sp, HW_CRASH_STACK_CHUNKS, HW_STACK_CHUNKS), offset = head;
    struct bpf_dynptr out;
    struct hw_crash *crash = NULL;

    if (thread && hw_python_slot(process->python)) {
        thread->python_count = 0;
        walk_python(thread, process->python);
        send_python_frames(thread, process, record);
    }
    if (!bpf_ringbuf_reserve_dynptr(&ring, head + (heap_chunks + chunks) * sizeof(struct hw_chunk), 0, &out))
        crash = bpf_dynptr_data(&out, sizeof(*record), sizeof(*crash));
    if (!crash) {
        bpf_ringbuf_discard_dynptr(&out, 0);
        count_loss(process);
        return;
    }
    fill_crash(crash, thread, registers);
    count_if_failed(bpf_dynptr_write(&out, 0, record, sizeof(*record), 0));
    for (__u32 i = 0; i < HW_GENERAL_REGISTERS * CHUNKS_A_REGISTER; i++, offset += sizeof(struct hw_chunk)) {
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
    struct hw_process *process = begin_task_record(&record, task, HW_CRASH);
    if (!process)
        return 0;

    const struct pt_regs *registers = (const struct pt_regs *)bpf_task_pt_regs(task);
    struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);
    struct signal_info info = {};
    read_signal_info(&info, raw_info);
    if (!BPF_CORE_READ(action, sa.sa_handler))
        record.flags |= HW_FATAL;
    if (info.code > 0)
        record.flags |= HW_FAULT;
    /* Virtual machines take and handle faults all day. */
    if (!(record.flags & HW_FATAL) && !(info.code > 0 && may_be_in_allocator(thread, arch_sp(registers))))
        return 0;
    record.address = info.code > 0 ? info.address : 0;
    record.size = number;
    send_crash(process, &record, thread, registers);
    return 0;
}

/* A watchpoint of --guard. Its cookie is the byte that it watches. */
SEC("perf_event")
int on_write(void *context)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct hw_record record;
    struct hw_process *process = begin_task_record(&record, task, HW_WRITE);
    if (!process)
        return 0;
    record.address = bpf_get_attach_cookie(context);
    count_if_failed(hw_read_memory(&record.size, 1, record.address));
    send_crash(process, &record, bpf_task_storage_get(&threads, task, NULL, 0),
               (const struct pt_regs *)bpf_task_pt_regs(task));
    return 0;
}

/* The sentinel's processes have no entry in the map, and so no loss count of their own. */
static __always_inline bool begin_sentinel_record(struct hw_record *record, struct hw_process *none,
                                                  enum hw_record_type type)
{
    struct task_struct *task = bpf_get_current_task_btf();
    if (!is_watched())
        return false;
    fill_record(record, none, type, 0, 0);
    record->pid = visible_pid(task);
    record->tid = visible_id(task);
    return record->pid;
}

SEC("tp_btf/signal_deliver")
int BPF_PROG(sentinel_on_signal, int number, void *raw_info, struct k_sigaction *action)
{
    struct hw_process none = {};
    struct hw_record record;
    struct signal_info info = {};
    if (number >= 32 || !((FAULT_SIGNALS | 1 << SIGABRT) >> number & 1))
        return 0;
    read_signal_info(&info, raw_info);
    /* An abort is a signal to oneself. A fault counts only if nothing will handle it. */
    bool is_fatal = !BPF_CORE_READ(action, sa.sa_handler);
    if ((number == SIGABRT ? info.code != SI_TKILL : info.code <= 0 || !is_fatal) ||
        !begin_sentinel_record(&record, &none, HW_CRASH))
        return 0;
    record.flags = number == SIGABRT ? 0 : HW_FATAL | HW_FAULT;
    record.address = number == SIGABRT ? 0 : info.address;
    record.size = number;
    send_code_areas(&record);
    send_crash(&none, &record, NULL, (const struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf()));
    return 0;
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(sentinel_on_fork, struct task_struct *parent, struct task_struct *child)
{
    struct hw_process none = {};
    struct hw_record record;
    if (child->mm != parent->mm && parent->signal->live.counter > 1 &&
        begin_sentinel_record(&record, &none, HW_FORK_BEGIN))
        send_crash(&none, &record, NULL,
                   (const struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf()));
    return 0;
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(sentinel_on_exec, struct task_struct *task)
{
    struct hw_process none = {};
    struct hw_record record;
    __u64 inode = BPF_CORE_READ(task, mm, exe_file, f_inode, i_ino);
    if (bpf_map_lookup_elem(&awaited, &inode) && begin_sentinel_record(&record, &none, HW_EXEC)) {
        record.address = inode;
        if (bpf_ringbuf_output(&ring, &record, sizeof(record), BPF_RB_FORCE_WAKEUP))
            count_loss(&none);
    }
    return 0;
}
