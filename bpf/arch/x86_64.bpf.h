/* x86-64. */
#pragma once

#define ARCH_GENERAL_REGISTERS 15
#define ARCH_IP_INDEX 16
/* The general registers, and a zero for HW_NO_REGISTER. */
#define COPIED_REGISTERS 16
#define HIGHEST_USER_ADDRESS ((1ULL << 47) - 1)

static __always_inline __u64 arch_registers_in_kernel_stack(__u64 page_size)
{
    return (16 << 10) - sizeof(struct pt_regs);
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

static __always_inline __u64 arch_link(const struct pt_regs *registers)
{
    return 0;
}

/* The verifier allows only constant offsets into the context. */
static __always_inline void arch_keep_registers(__u64 kept[COPIED_REGISTERS], const struct pt_regs *registers)
{
#pragma unroll
    for (int number = 0; number < ARCH_GENERAL_REGISTERS; number++)
        kept[number] = ((const volatile __u64 *)registers)[number];
}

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

static __always_inline __u64 arch_result(const struct pt_regs *registers)
{
    return SAVED(registers->ax);
}

#define ARCH_SYS_MMAP 9
#define ARCH_SYS_MREMAP 25

static __always_inline __u64 arch_syscall(const struct pt_regs *registers)
{
    return SAVED(registers->orig_ax);
}

/* One of the first four. The verifier allows no load through a pointer that was chosen at run time. */
static __always_inline __u64 arch_syscall_argument(const volatile struct pt_regs *registers, int index)
{
    __u64 first = SAVED(registers->di), second = SAVED(registers->si), third = SAVED(registers->dx),
          fourth = SAVED(registers->r10);
    return index == 0 ? first : index == 1 ? second : index == 2 ? third : fourth;
}

static __always_inline __u64 arch_flags(const struct pt_regs *registers)
{
    return SAVED(registers->flags);
}

static __always_inline __u64 arch_thread_pointer(const struct task_struct *task)
{
    return FIELD(task, thread.fsbase);
}

/* Of the page fault that the task has just had. */
static __always_inline bool arch_fault_is_write(const struct task_struct *task)
{
    return FIELD(task, thread.error_code) & 2;
}

/* Both libcs put a thread's control block at the top of its stack, and the thread pointer at its start. */
static __always_inline __u64 arch_thread_stack_top(const struct task_struct *task)
{
    return arch_thread_pointer(task);
}

/* Conditions come in pairs, of which the odd one is the opposite. */
static __always_inline bool condition_holds(__u8 condition, __u64 flags)
{
    __u32 carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1, sign = flags >> 7 & 1,
          overflow = flags >> 11 & 1;
    __u32 less = sign ^ overflow;
    __u32 pairs = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 | parity << 5 |
                  less << 6 | (less | zero) << 7;
    return condition == HW_ALWAYS || ((pairs >> (condition >> 1)) ^ condition) & 1;
}
