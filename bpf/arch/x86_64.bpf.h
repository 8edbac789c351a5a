/* The arch_* functions for x86-64.
 *
 * `registers` are a thread's user registers, as the kernel saved them when it was entered. A register's
 * number is its index among the words of struct pt_regs. */
#pragma once

#define ARCH_GENERAL_REGISTERS 15
#define ARCH_IP_INDEX 16
/* The general registers, and a zero for HW_NO_REGISTER. */
#define COPIED_REGISTERS 16
#define HIGHEST_USER_ADDRESS ((1ULL << 47) - 1)
#define ARCH_SYS_MMAP 9
#define ARCH_SYS_MREMAP 25
#define ARCH_SYS_OPEN 2
#define ARCH_SYS_CREAT 85
#define ARCH_SYS_PIPE 22
#define ARCH_SYS_DUP2 33
#define ARCH_SYS_EPOLL_CREATE 213
#define ARCH_SYS_INOTIFY_INIT 253
#define ARCH_SYS_OPENAT 257
#define ARCH_SYS_MEMFD_CREATE 319
#define ARCH_SYS_SOCKET 41
#define ARCH_SYS_SOCKETPAIR 53
#define ARCH_SYS_ACCEPT 43
#define ARCH_SYS_ACCEPT4 288
#define ARCH_SYS_RECVMSG 47
#define ARCH_SYS_DUP 32
#define ARCH_SYS_DUP3 292
#define ARCH_SYS_FCNTL 72
#define ARCH_SYS_PIPE2 293
#define ARCH_SYS_EVENTFD2 290
#define ARCH_SYS_EPOLL_CREATE1 291
#define ARCH_SYS_TIMERFD_CREATE 283
#define ARCH_SYS_INOTIFY_INIT1 294
#define ARCH_SYS_SIGNALFD4 289
#define KERNEL_STACK_SIZE (16 << 10)
/* In the error code of a page fault. */
#define FAULT_WAS_WRITE 2

/* The positions of the bits in RFLAGS. */
enum {
    CARRY_BIT = 0,
    PARITY_BIT = 2,
    ZERO_BIT = 6,
    SIGN_BIT = 7,
    OVERFLOW_BIT = 11,
};

/* The offset of the user registers in a thread's kernel stack. They lie at its top. */
static __always_inline __u64 arch_registers_in_kernel_stack(__u64 page_size)
{
    return KERNEL_STACK_SIZE - sizeof(struct pt_regs);
}

static __always_inline __u64 arch_ip(const struct pt_regs *registers)
{
    return SAVED(registers->ip);
}

static __always_inline __u64 arch_sp(const struct pt_regs *registers)
{
    return SAVED(registers->sp);
}

static __always_inline __u64 arch_fp(const struct pt_regs *registers)
{
    return SAVED(registers->bp);
}

/* The link register, which this processor does not have. */
static __always_inline __u64 arch_link(const struct pt_regs *registers)
{
    return 0;
}

/* Copies the registers, so that one can be picked by a number that is known only at run time. The verifier
 * allows only constant offsets into the original. */
static __always_inline void arch_keep_registers(__u64 kept[COPIED_REGISTERS], const struct pt_regs *registers)
{
#pragma unroll
    for (int number = 0; number < ARCH_GENERAL_REGISTERS; number++)
        kept[number] = ((const volatile __u64 *)registers)[number];
}

/* Gives 0 for HW_NO_REGISTER. */
static __always_inline __u64 arch_kept_register(const __u64 kept[COPIED_REGISTERS], __u8 number)
{
    return kept[number % COPIED_REGISTERS];
}

/* The arguments of a function, from the registers that were kept at its first instruction. */
static __always_inline void arch_copy_arguments(__u64 arguments[HW_MAPPING_ARGUMENTS],
                                                const __u64 kept[COPIED_REGISTERS])
{
    const struct pt_regs *registers = (const struct pt_regs *)kept;
    arguments[0] = registers->di;
    arguments[1] = registers->si;
    arguments[2] = registers->dx;
    arguments[3] = registers->cx;
    arguments[4] = registers->r8;
    arguments[5] = registers->r9;
}

/* What a function will return to, at its first instruction. */
static __always_inline __u64 arch_return_address_at_entry(const struct pt_regs *registers)
{
    __u64 word = 0;
    bpf_probe_read_user(&word, sizeof(word), (const void *)arch_sp(registers));
    return word;
}

/* What a call that was entered at or above `sp` would now return to, if it is still under way. */
static __always_inline __u64 arch_return_address_of(const struct hw_last_call *call, __u64 sp, __u64 link)
{
    __u64 word = 0;
    bpf_probe_read_user(&word, sizeof(word), (const void *)call->sp);
    return word;
}

/* A function's return value. */
static __always_inline __u64 arch_result(const struct pt_regs *registers)
{
    return SAVED(registers->ax);
}

/* The number of the system call that the thread is in. */
static __always_inline __u64 arch_syscall(const struct pt_regs *registers)
{
    return SAVED(registers->orig_ax);
}

/* One of the first four arguments. All are loaded, because the verifier allows no load through a pointer that
 * was chosen at run time. */
static __always_inline __u64 arch_syscall_argument(const volatile struct pt_regs *registers, int index)
{
    __u64 first = SAVED(registers->di);
    __u64 second = SAVED(registers->si);
    __u64 third = SAVED(registers->dx);
    __u64 fourth = SAVED(registers->r10);
    if (index == 0)
        return first;
    if (index == 1)
        return second;
    return index == 2 ? third : fourth;
}

static __always_inline __u64 arch_flags(const struct pt_regs *registers)
{
    return SAVED(registers->flags);
}

static __always_inline __u64 arch_thread_pointer(const struct task_struct *task)
{
    return FIELD(task, thread.fsbase);
}

/* The same for a task whose type the verifier does not know. */
static __always_inline __u64 arch_thread_pointer_of(const struct task_struct *task)
{
    return BPF_CORE_READ(task, thread.fsbase);
}

/* Whether the page fault that the task has just had was a write. */
static __always_inline bool arch_fault_is_write(const struct task_struct *task)
{
    return FIELD(task, thread.error_code) & FAULT_WAS_WRITE;
}

/* Both libcs put a thread's control block at the top of its stack, and the thread pointer at its start. */
static __always_inline __u64 arch_thread_stack_top(const struct task_struct *task)
{
    return arch_thread_pointer(task);
}

/* Whether a conditional jump would be taken. `condition` is the low four bits of its opcode, or HW_ALWAYS.
 * The upper three of those bits choose one of eight tests, and the lowest inverts it. All eight are worked
 * out without a branch, since each branch is more work for the verifier. */
static __always_inline bool condition_holds(__u8 condition, __u64 flags)
{
    __u32 carry = flags >> CARRY_BIT & 1;
    __u32 parity = flags >> PARITY_BIT & 1;
    __u32 zero = flags >> ZERO_BIT & 1;
    __u32 sign = flags >> SIGN_BIT & 1;
    __u32 overflow = flags >> OVERFLOW_BIT & 1;
    __u32 less = sign ^ overflow;

    __u32 tests = overflow;       /* jo */
    tests |= carry << 1;          /* jb */
    tests |= zero << 2;           /* je */
    tests |= (carry | zero) << 3; /* jbe */
    tests |= sign << 4;           /* js */
    tests |= parity << 5;         /* jp */
    tests |= less << 6;           /* jl */
    tests |= (less | zero) << 7;  /* jle */

    __u32 test = condition >> 1;
    return condition == HW_ALWAYS || ((tests >> test) ^ condition) & 1;
}
