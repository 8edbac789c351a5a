/* Faults and the watchpoints of --guard.
 *
 * At these moments a thread is in no probe, and cannot be paused. So its record carries copies of its
 * stack and of other memory (crash_copy.bpf.h, memory_copy.bpf.h). A fault that a handler will get is only
 * remembered, in case the handler ends the process. */
#pragma once

#include "code_areas.bpf.h"
#include "crash_clues.bpf.h"
#include "memory_copy.bpf.h"
#include "other_threads.bpf.h"
#include "process.bpf.h"

/* Values of si_code. One above 0 means that the kernel has raised the signal. */
#define SI_TKILL (-6)
#define SI_KERNEL 128

#define SIGILL 4
#define SIGBUS 7
#define SIGFPE 8
#define SIGSEGV 11
#define SIGNAL_BIT(number) (1 << (number))
#define FAULT_SIGNALS                                                                                        \
    (SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGSEGV))
#define FIRST_REAL_TIME_SIGNAL 32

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

/* Whether the thread's last allocator call seems not to have returned. Userspace makes sure. */
static __always_inline bool may_be_in_allocator(const struct thread *thread, const struct pt_regs *registers)
{
    if (!thread)
        return false;
    __u64 depth_below_call = thread->last_call.sp - arch_sp(registers);
    if (depth_below_call >= HW_MAX_ALLOCATOR_STACK)
        return false;
    __u64 word = arch_return_address_of(&thread->last_call, arch_sp(registers), arch_link(registers));
    if (word == thread->last_call.return_address || hw_is_trampoline(word))
        return true;
    /* With a link register, the search does not recognize an address that a return probe has replaced. */
    return HW_HAS_LINK_REGISTER && thread->pending;
}

static __always_inline bool is_signal_among(__u32 number, __u32 signals)
{
    return number < FIRST_REAL_TIME_SIGNAL && (signals >> number) & 1;
}

/* Whether the current process is raising one of the `wanted` signals against itself. */
static __always_inline bool is_own_signal(int number, __u32 wanted, const struct task_struct *receiver)
{
    struct task_struct *task = current_task();
    if (!is_signal_among(number, wanted) || receiver->tgid != FIELD(task, tgid))
        return false;
    bool is_for_debugger = number == SIGTRAP && FIELD(task, ptrace);
    /* The page faults of a thread that is being killed fail. The kernel may raise a SIGSEGV for that, which
     * never arrives. */
    return !is_for_debugger && !is_being_killed(task);
}

/* SIGBUS mostly means an access beyond the end of a mapped file. This notes which file, and where in it. */
static __always_inline void note_mapped_file(struct hw_fault *fault)
{
    struct vm_area_struct *area = area_at(fault->address);
    if (!area)
        return;
    fault->file_size = BPF_CORE_READ(area, vm_file, f_inode, i_size);
    __u64 into_area = fault->address - BPF_CORE_READ(area, vm_start);
    fault->file_offset = into_area + BPF_CORE_READ(area, vm_pgoff) * page_size;
    bpf_probe_read_kernel_str(fault->file_name, sizeof(fault->file_name),
                              BPF_CORE_READ(area, vm_file, f_path.dentry, d_name.name));
}

/* The kernel single-steps a probed instruction from a copy. This gives the original's address then. */
static __always_inline __u64 faulting_instruction(struct task_struct *task, const struct pt_regs *registers)
{
    if (BPF_CORE_READ(task, utask, active_uprobe))
        return BPF_CORE_READ(task, utask, vaddr);
    return arch_ip(registers);
}

static __always_inline void describe_fault(struct hw_fault *fault, struct task_struct *task, int number,
                                           const struct signal_info *info)
{
    const struct pt_regs *registers = registers_of(task);
    bool has_address = info->code > 0 && info->code != SI_KERNEL;
    bool is_memory_access = number == SIGSEGV || number == SIGBUS;
    fault->ip = faulting_instruction(task, registers);
    fault->sp = arch_sp(registers);
    fault->address = has_address ? info->address : 0;
    fault->signal = number;
    fault->code = has_address ? info->code : SI_KERNEL;
    fault->is_write = has_address && is_memory_access && arch_fault_is_write(task);
    fault->file_name[0] = 0;
    if (number == SIGBUS)
        note_mapped_file(fault);
}

/* Remembers the signal as the thread's latest fault, if it is one. Returns the flags for its record. */
static __always_inline __u16 note_signal(int number, const void *raw_info)
{
    struct task_struct *task = current_task();
    struct signal_info info = {};
    read_signal_info(&info, raw_info);
    /* The kernel sends SIGSEGV with no information where it cannot build another signal's frame. */
    bool is_bad_signal_frame = (__u64)raw_info == SENT_BY_KERNEL && number == SIGSEGV;
    bool is_fault = info.code > 0 || is_bad_signal_frame;
    struct hw_fault *fault = is_fault ? fault_of(task, /*may_create=*/true) : NULL;
    __u16 flags = 0;
    if (fault) {
        describe_fault(fault, task, number, &info);
        flags |= HW_FAULT;
    }
    if (!has_handler(task, number))
        flags |= HW_FATAL;
    return flags;
}

/* abort() and raise() send the signal to their own thread. With kill(), a program may only want to run its
 * handler. */
static __always_inline bool is_abort_signal(const struct hw_record *record, const void *raw_info)
{
    struct signal_info info = {};
    read_signal_info(&info, raw_info);
    return info.code == SI_TKILL || record->flags & HW_FATAL;
}

/* Whether the thread's last record was of the probe on abort(), and this signal adds nothing to that. */
static __always_inline bool has_probe_told_all(const struct thread *thread, const struct hw_record *signal)
{
    if (!thread || thread->record.type != HW_CRASH || !(thread->record.flags & HW_ABORT_CALL))
        return false;
    return thread->record.flags & HW_FATAL || !(signal->flags & HW_FATAL);
}

SEC("tp_btf/signal_generate")
int BPF_PROG(on_signal, int number, void *raw_info, struct task_struct *receiver)
{
    struct task_struct *task = current_task();
    struct hw_record record;
    if (!is_own_signal(number, FAULT_SIGNALS | SIGNAL_BIT(SIGABRT), receiver))
        return 0;
    struct hw_process *process = begin_task_record(&record, task, HW_CRASH);
    if (!process)
        return 0;
    const struct pt_regs *registers = registers_of(task);
    struct thread *thread = thread_of(task, /*may_create=*/false);
    record.flags = note_signal(number, raw_info);
    record.crash.signal = number;
    /* Language runtimes take and handle faults all the time. A handled one is reported only if it has struck
     * inside the allocator. */
    bool is_reported =
        record.flags & HW_FATAL || (record.flags & HW_FAULT && may_be_in_allocator(thread, registers));
    if (number == SIGABRT)
        is_reported = is_abort_signal(&record, raw_info) && !has_probe_told_all(thread, &record);
    if (!is_reported)
        return 0;
    if (record.flags & HW_FATAL || number == SIGABRT)
        send_death_surroundings(&record);
    /* No probe has told userspace which libraries this process has loaded. */
    if (may_probe && process->is_withdrawn && send_code_areas(&record))
        record.flags |= HW_CODE_LISTED;
    /* An allocator ends a process through abort(), and the probe there has read the heap. */
    bool may_need_heap = number != SIGABRT || (process->is_withdrawn && record.flags & HW_FATAL);
    if (may_probe && checks_freed_blocks && may_need_heap)
        send_memory_copy(&record, thread ? thread->last_call.pointer : 0);
    send_crash_clues(&record, thread && hw_python_slot(process->python));
    send_crash(process, &record, thread);
    return 0;
}

/* A watchpoint of --guard has fired. Its cookie is the address of the byte that it watches. */
SEC("perf_event")
int on_write(void *context)
{
    struct task_struct *task = current_task();
    struct hw_record record;
    struct hw_process *process = begin_task_record(&record, task, HW_WRITE);
    if (!process)
        return 0;
    record.watch.address = bpf_get_attach_cookie(context);
    __u64 word_start = record.watch.address & ~(sizeof(__u64) - 1);
    hw_read_memory(&record.watch.word, sizeof(record.watch.word), word_start);
    send_crash(process, &record, thread_of(task, /*may_create=*/false));
    return 0;
}
