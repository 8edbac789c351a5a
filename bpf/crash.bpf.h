/* Faults, watchpoints and all that the sentinel sees: moments at which a thread is in no probe. */
#pragma once

#include "process.bpf.h"
#include "sentinel.bpf.h"

#define SI_TKILL (-6)
#define SI_KERNEL 128
#define CHUNKS_AT_FAULT 32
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

/* Nothing can wait here, so what userspace needs most is copied: the stack, that of a fault whose handler
 * has another, and the memory around the registers and the pointer that was being freed. */
static __always_inline void send_crash(struct hw_process *process, struct hw_record *record,
                                       struct thread *thread, const struct pt_regs *registers)
{
    const __u32 head = sizeof(*record) + sizeof(struct hw_crash);
    const __u32 heap_chunks = HW_GENERAL_REGISTERS * CHUNKS_A_REGISTER + CHUNKS_AT_POINTER + CHUNKS_AT_FAULT;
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
    if (record->flags & HW_FAULT)
        crash->registers[HW_IP] = crash->fault.ip;
    __u64 fault_sp = record->type == HW_CRASH && crash->fault.sp != sp ? crash->fault.sp : 0;
    count_if_failed(bpf_dynptr_write(&out, 0, record, sizeof(*record), 0));
    for (__u32 i = 0; i < HW_GENERAL_REGISTERS * CHUNKS_A_REGISTER; i++, offset += sizeof(struct hw_chunk)) {
        __u64 value = 0;
        bpf_probe_read_kernel(&value, sizeof(value), (const __u64 *)registers + i / CHUNKS_A_REGISTER);
        copy_chunk(&out, offset, value - HW_CHUNK / 2 + i % CHUNKS_A_REGISTER * HW_CHUNK);
    }
    for (__u32 i = 0; i < CHUNKS_AT_POINTER; i++, offset += sizeof(struct hw_chunk))
        copy_chunk(&out, offset, pointer - 2 * HW_CHUNK + i * HW_CHUNK);
    for (__u32 i = 0; i < CHUNKS_AT_FAULT; i++, offset += sizeof(struct hw_chunk))
        copy_chunk(&out, offset, fault_sp ? fault_sp + i * HW_CHUNK : 0);
    for (__u32 i = 0; i < HW_CRASH_STACK_CHUNKS && i < chunks; i++, offset += sizeof(struct hw_chunk))
        copy_chunk(&out, offset, sp + i * HW_CHUNK);
    bpf_ringbuf_submit_dynptr(&out, BPF_RB_FORCE_WAKEUP);
}

static __always_inline bool has_handler(struct task_struct *task, int number)
{
    const struct k_sigaction *action = (void *)BPF_CORE_READ(task, sighand) +
                                       bpf_core_field_offset(struct sighand_struct, action) +
                                       (number - 1) * bpf_core_type_size(struct k_sigaction);
    return BPF_CORE_READ(action, sa.sa_handler);
}

/* Whether a process is raising one of these signals against itself. A debugger's traps are the debugger's. */
static __always_inline bool is_own_signal(int number, __u32 wanted, const struct task_struct *receiver)
{
    struct task_struct *task = bpf_get_current_task_btf();
    return number < 32 && wanted >> number & 1 && receiver->tgid == task->tgid &&
           !(number == SIGTRAP && task->ptrace);
}

struct file_finder {
    struct hw_fault *fault;
};

static long note_mapped_file(struct task_struct *task, struct vm_area_struct *area,
                             struct file_finder *finder)
{
    struct hw_fault *fault = finder->fault;
    fault->file_size = BPF_CORE_READ(area, vm_file, f_inode, i_size);
    fault->file_offset = fault->address - area->vm_start + area->vm_pgoff * HW_PAGE;
    bpf_probe_read_kernel_str(fault->file_name, sizeof(fault->file_name),
                              BPF_CORE_READ(area, vm_file, f_path.dentry, d_name.name));
    return 0;
}

/* Returns the record's flags. */
static __always_inline __u16 note_signal(int number, const void *raw_info)
{
    struct task_struct *task = bpf_get_current_task_btf();
    const struct pt_regs *registers = (const struct pt_regs *)bpf_task_pt_regs(task);
    struct signal_info info = {};
    read_signal_info(&info, raw_info);
    /* The kernel sends SIGSEGV with no information where it cannot build a signal's frame. */
    bool is_fault = info.code > 0 || ((__u64)raw_info == 1 && number == SIGSEGV);
    struct hw_fault *fault =
        is_fault ? bpf_task_storage_get(&faults, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE) : NULL;
    if (fault) {
        bool has_address = info.code > 0 && info.code != SI_KERNEL;
        /* A probed instruction runs from a copy. */
        fault->ip = BPF_CORE_READ(task, utask, active_uprobe) ? BPF_CORE_READ(task, utask, vaddr)
                                                              : arch_ip(registers);
        fault->sp = arch_sp(registers);
        fault->address = has_address ? info.address : 0;
        fault->signal = number;
        fault->code = has_address ? info.code : SI_KERNEL;
        fault->is_write = has_address && (number == SIGSEGV || number == SIGBUS) && arch_fault_is_write(task);
        fault->file_name[0] = 0;
        if (number == SIGBUS)
            bpf_find_vma(task, fault->address, note_mapped_file, &(struct file_finder){fault}, 0);
    }
    return (fault ? HW_FAULT : 0) | (has_handler(task, number) ? 0 : HW_FATAL);
}

SEC("tp_btf/signal_generate")
int BPF_PROG(on_signal, int number, void *raw_info, struct task_struct *receiver)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct hw_record record;
    struct hw_process *process =
        is_own_signal(number, FAULT_SIGNALS, receiver) ? begin_task_record(&record, task, HW_CRASH) : NULL;
    if (!process)
        return 0;
    const struct pt_regs *registers = (const struct pt_regs *)bpf_task_pt_regs(task);
    struct thread *thread = bpf_task_storage_get(&threads, task, NULL, 0);
    record.flags = note_signal(number, raw_info);
    record.size = number;
    /* Virtual machines take and handle faults all day. */
    if (!(record.flags & HW_FATAL) &&
        !(record.flags & HW_FAULT && may_be_in_allocator(thread, arch_sp(registers))))
        return 0;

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
    hw_read_memory(&record.size, sizeof(record.size), record.address & ~7ULL);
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

SEC("tp_btf/signal_generate")
int BPF_PROG(sentinel_on_signal, int number, void *raw_info, struct task_struct *receiver)
{
    struct hw_process none = {};
    struct hw_record record;
    if (!is_own_signal(number, FAULT_SIGNALS | 1 << SIGABRT, receiver) ||
        !begin_sentinel_record(&record, &none, HW_CRASH))
        return 0;
    record.flags = note_signal(number, raw_info);
    record.size = number;
    struct signal_info info = {};
    read_signal_info(&info, raw_info);
    /* An abort is a signal to one's own thread. A fault counts only once nothing will handle it. */
    if (number == SIGABRT ? info.code != SI_TKILL : !(record.flags & HW_FATAL))
        return 0;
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
