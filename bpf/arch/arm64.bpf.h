/* The arch_* functions for arm64. x86_64.bpf.h explains what each is for. */
#pragma once

#include "rules.h"

#define ARCH_GENERAL_REGISTERS 31
#define ARCH_IP_INDEX 32
/* There are too many to copy, so only their address is kept. */
#define COPIED_REGISTERS 1
#define HIGHEST_USER_ADDRESS ((1ULL << 48) - 1)
#define ARCH_SYS_MMAP 222
#define ARCH_SYS_MREMAP 216
#define ARCH_SYS_OPENAT 56
#define ARCH_SYS_MEMFD_CREATE 279
#define ARCH_SYS_SOCKET 198
#define ARCH_SYS_SOCKETPAIR 199
#define ARCH_SYS_ACCEPT 202
#define ARCH_SYS_ACCEPT4 242
#define ARCH_SYS_RECVMSG 212
#define ARCH_SYS_DUP 23
#define ARCH_SYS_DUP3 24
#define ARCH_SYS_FCNTL 25
#define ARCH_SYS_PIPE2 59
#define ARCH_SYS_EVENTFD2 19
#define ARCH_SYS_EPOLL_CREATE1 20
#define ARCH_SYS_TIMERFD_CREATE 85
#define ARCH_SYS_INOTIFY_INIT1 26
#define ARCH_SYS_SIGNALFD4 74
#define FRAME_POINTER 29
#define LINK_REGISTER 30
#define LEAST_KERNEL_STACK_SIZE (16 << 10)
/* How far below its caller's frame an allocator's function may save the link register. */
#define LARGEST_ENTRY_FRAME_WORDS 24

/* Of the exception syndrome register, which describes a fault. */
#define SYNDROME_CLASS_SHIFT 26
#define SYNDROME_CLASS_MASK 63
#define SYNDROME_DATA_ABORT 0x24
#define SYNDROME_WRITE (1 << 6)

static __always_inline __u64 arch_registers_in_kernel_stack(__u64 page_size)
{
    __u64 stack_size = page_size > LEAST_KERNEL_STACK_SIZE ? page_size : LEAST_KERNEL_STACK_SIZE;
    return stack_size - bpf_core_type_size(struct pt_regs);
}

static __always_inline __u64 arch_ip(const struct pt_regs *registers)
{
    return SAVED(registers->pc);
}

static __always_inline __u64 arch_sp(const struct pt_regs *registers)
{
    return SAVED(registers->sp);
}

static __always_inline __u64 arch_fp(const struct pt_regs *registers)
{
    return SAVED(registers->regs[FRAME_POINTER]);
}

static __always_inline __u64 arch_link(const struct pt_regs *registers)
{
    return SAVED(registers->regs[LINK_REGISTER]) & HW_CODE_ADDRESS_MASK;
}

static __always_inline void arch_keep_registers(__u64 kept[COPIED_REGISTERS], const struct pt_regs *registers)
{
    kept[0] = number_of(registers);
}

static __always_inline __u64 arch_kept_register(const __u64 kept[COPIED_REGISTERS], __u8 number)
{
    return number < ARCH_GENERAL_REGISTERS ? kernel_word(kept[0] + 8ULL * number) : 0;
}

static __always_inline void arch_copy_arguments(__u64 arguments[HW_MAPPING_ARGUMENTS],
                                                const __u64 kept[COPIED_REGISTERS])
{
    bpf_probe_read_kernel(arguments, HW_MAPPING_ARGUMENTS * sizeof(__u64), (const void *)kept[0]);
}

static __always_inline __u64 arch_return_address_at_entry(const struct pt_regs *registers)
{
    return arch_link(registers);
}

/* Searches the stack from `top` down to `sp` for the return address `wanted`. Returns that, or 0. It is
 * global, so that the verifier goes through its loop once. */
__noinline __u64 find_saved_link(__u64 top, __u64 sp, __u64 wanted)
{
#pragma nounroll
    for (__u64 i = 1; i <= LARGEST_ENTRY_FRAME_WORDS && top - 8 * i >= sp; i++) {
        __u64 word = 0;
        bpf_probe_read_user(&word, sizeof(word), (const void *)(top - 8 * i));
        word &= HW_CODE_ADDRESS_MASK;
        if (word == wanted)
            return word;
    }
    return 0;
}

/* The return address is still in the link register, or somewhere in the call's own frame. */
static __always_inline __u64 arch_return_address_of(const struct hw_last_call *call, __u64 sp, __u64 link)
{
    bool has_no_frame_yet = sp == call->sp;
    if (link == call->return_address || has_no_frame_yet)
        return link;
    return find_saved_link(call->sp, sp, call->return_address);
}

static __always_inline __u64 arch_result(const struct pt_regs *registers)
{
    return SAVED(registers->regs[0]);
}

static __always_inline __u64 arch_syscall(const struct pt_regs *registers)
{
    return SAVED(registers->syscallno);
}

static __always_inline __u64 arch_syscall_argument(const volatile struct pt_regs *registers, int index)
{
    __u64 first = SAVED(registers->orig_x0);
    __u64 second = SAVED(registers->regs[1]);
    __u64 third = SAVED(registers->regs[2]);
    __u64 fourth = SAVED(registers->regs[3]);
    if (index == 0)
        return first;
    if (index == 1)
        return second;
    return index == 2 ? third : fourth;
}

/* Only condition_holds() would need them. */
static __always_inline __u64 arch_flags(const struct pt_regs *registers)
{
    return 0;
}

/* A process's first thread sets this register without a system call. The kernel's copy is right only once the
 * thread has left its CPU after that. */
static __always_inline __u64 arch_thread_pointer(const struct task_struct *task)
{
    return FIELD(task, thread.uw.tp_value);
}

/* The same for a task whose type the verifier does not know. */
static __always_inline __u64 arch_thread_pointer_of(const struct task_struct *task)
{
    return BPF_CORE_READ(task, thread.uw.tp_value);
}

static __always_inline bool arch_fault_is_write(const struct task_struct *task)
{
    __u64 syndrome = FIELD(task, thread.fault_code);
    __u64 exception_class = syndrome >> SYNDROME_CLASS_SHIFT & SYNDROME_CLASS_MASK;
    return exception_class == SYNDROME_DATA_ABORT && syndrome & SYNDROME_WRITE;
}

/* The thread's control block lies between the top of its stack and the thread pointer, so this is a little
 * too high. */
static __always_inline __u64 arch_thread_stack_top(const struct task_struct *task)
{
    return arch_thread_pointer(task);
}

/* No site here has a condition. */
static __always_inline bool condition_holds(__u8 condition, __u64 flags)
{
    return true;
}
