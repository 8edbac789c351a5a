/* What BPF and userspace both know of x86-64. */
#pragma once

#define HW_PAGE 4096
/* How far a call moves the stack pointer, and so where a frame has its return address. */
#define HW_CALL_PUSHES 8
#define HW_RETURN_ADDRESS_BELOW_TOP 8
#define HW_ALWAYS 16 /* beside the processor's own sixteen conditions */

/* Indexes into struct pt_regs. */
enum hw_register {
    HW_R15,
    HW_R14,
    HW_R13,
    HW_R12,
    HW_RBP,
    HW_RBX,
    HW_R11,
    HW_R10,
    HW_R9,
    HW_R8,
    HW_RAX,
    HW_RCX,
    HW_RDX,
    HW_RSI,
    HW_RDI,
    HW_SYSCALL,
    HW_RIP,
    HW_CS,
    HW_FLAGS,
    HW_RSP,
    HW_REGISTERS,
    HW_NO_REGISTER = 0xff,

    /* What all other code calls them. */
    HW_IP = HW_RIP,
    HW_SP = HW_RSP,
    HW_FP = HW_RBP,
    HW_RESULT = HW_RAX,
    HW_GENERAL_REGISTERS = HW_RDI + 1, /* the first so many */
};

/* Where a signal frame keeps the interrupted registers. */
#define HW_SIGNAL_FP 120
#define HW_SIGNAL_SP 160
#define HW_SIGNAL_IP 168

/* A return probe's trampoline starts a page that the kernel maps near the top of the address space. */
#define HW_TRAMPOLINE_FLOOR 0x7f0000000000ULL
