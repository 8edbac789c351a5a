/* Faults and watchpoints: moments at which a thread is in no probe. */
#pragma once

#include "memory_copy.bpf.h"
#include "process.bpf.h"

#define SI_TKILL (-6)
#define SI_KERNEL 128
#define SIGILL 4
#define SIGBUS 7
#define SIGFPE 8
#define SIGSEGV 11
#define FAULT_SIGNALS (1 << SIGILL | 1 << SIGTRAP | 1 << SIGBUS | 1 << SIGFPE | 1 << SIGSEGV)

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

static __always_inline bool may_be_in_allocator(const struct thread *thread, const struct pt_regs *registers)
{
    if (!thread || thread->last_call.sp - arch_sp(registers) >= HW_MAX_ALLOCATOR_STACK)
        return false;
    __u64 word = arch_return_address_of(&thread->last_call, arch_sp(registers), arch_link(registers));
    return word == thread->last_call.return_address || hw_is_trampoline(word) ||
           (HW_HAS_LINK_REGISTER && thread->pending);
}

static __always_inline bool has_handler(struct task_struct *task, int number)
{
    const struct k_sigaction *action = (void *)BPF_CORE_READ(task, sighand) +
                                       bpf_core_field_offset(struct sighand_struct, action) +
                                       (number - 1) * bpf_core_type_size(struct k_sigaction);
    return BPF_CORE_READ(action, sa.sa_handler);
}

/* Whether a process is raising one of these signals against itself. A debugger's traps are the debugger's.
 * The page faults of a thread that is being killed fail, for which the kernel may raise a SIGSEGV that never
 * arrives. */
static __always_inline bool is_own_signal(int number, __u32 wanted, const struct task_struct *receiver)
{
    struct task_struct *task = current_task();
    return number < 32 && wanted >> number & 1 && receiver->tgid == FIELD(task, tgid) &&
           !(number == SIGTRAP && FIELD(task, ptrace)) && !is_being_killed(task);
}

static __always_inline void note_mapped_file(struct hw_fault *fault)
{
    struct vm_area_struct *area = NULL;
    if (find_area(fault->address, &area))
        return;
    fault->file_size = BPF_CORE_READ(area, vm_file, f_inode, i_size);
    fault->file_offset =
        fault->address - BPF_CORE_READ(area, vm_start) + BPF_CORE_READ(area, vm_pgoff) * page_size;
    bpf_probe_read_kernel_str(fault->file_name, sizeof(fault->file_name),
                              BPF_CORE_READ(area, vm_file, f_path.dentry, d_name.name));
}

/* Returns the record's flags. */
static __always_inline __u16 note_signal(int number, const void *raw_info)
{
    struct task_struct *task = current_task();
    const struct pt_regs *registers = registers_of(task);
    struct signal_info info = {};
    read_signal_info(&info, raw_info);
    /* The kernel sends SIGSEGV with no information where it cannot build a signal's frame. */
    bool is_fault = info.code > 0 || ((__u64)raw_info == 1 && number == SIGSEGV);
    struct hw_fault *fault = is_fault ? fault_of(task, true) : NULL;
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
            note_mapped_file(fault);
    }
    return (fault ? HW_FAULT : 0) | (has_handler(task, number) ? 0 : HW_FATAL);
}

SEC("tp_btf/signal_generate")
int BPF_PROG(on_signal, int number, void *raw_info, struct task_struct *receiver)
{
    struct task_struct *task = current_task();
    struct hw_record record;
    if (!is_own_signal(number, FAULT_SIGNALS | 1 << SIGABRT, receiver))
        return 0;
    struct hw_process *process = begin_task_record(&record, task, HW_CRASH);
    /* In a process that has breakpoints, the probe on abort() has seen this coming. */
    if (!process || (number == SIGABRT && !process->is_withdrawn))
        return 0;
    const struct pt_regs *registers = registers_of(task);
    struct thread *thread = thread_of(task, false);
    record.flags = note_signal(number, raw_info);
    record.crash.signal = number;
    /* Virtual machines take and handle faults all day. */
    if (!(record.flags & HW_FATAL) && !(record.flags & HW_FAULT && may_be_in_allocator(thread, registers)))
        return 0;
    if (may_probe && checks_freed_blocks)
        send_memory_copy(&record, thread ? thread->last_call.pointer : 0);
    send_crash(process, &record, thread);
    return 0;
}

/* A watchpoint of --guard. Its cookie is the byte that it watches. */
SEC("perf_event")
int on_write(void *context)
{
    struct task_struct *task = current_task();
    struct hw_record record;
    struct hw_process *process = begin_task_record(&record, task, HW_WRITE);
    if (!process)
        return 0;
    record.watch.address = bpf_get_attach_cookie(context);
    hw_read_memory(&record.watch.word, sizeof(record.watch.word), record.watch.address & ~7ULL);
    send_crash(process, &record, thread_of(task, false));
    return 0;
}
