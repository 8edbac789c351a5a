/* All that the programs know of the processor. This is x86-64's. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_helpers.h>

#include "arch.h"

/* The general registers, and a zero for HW_NO_REGISTER. */
#define COPIED_REGISTERS 16
#define HIGHEST_USER_ADDRESS ((1ULL << 47) - 1)

static __always_inline __u64 arch_ip(const struct pt_regs *registers)
{
    return registers->ip;
}

static __always_inline __u64 arch_sp(const struct pt_regs *registers)
{
    return registers->sp;
}

static __always_inline __u64 arch_fp(const struct pt_regs *registers)
{
    return registers->bp;
}

static __always_inline __u64 arch_result(const struct pt_regs *registers)
{
    return registers->ax;
}

static __always_inline __u64 arch_flags(const struct pt_regs *registers)
{
    return registers->flags;
}

static __always_inline __u64 arch_thread_pointer(const struct task_struct *task)
{
    return task->thread.fsbase;
}

/* Of the page fault that the task has just had. */
static __always_inline bool arch_fault_is_write(const struct task_struct *task)
{
    return task->thread.error_code & 2;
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
