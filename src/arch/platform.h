/* What the kernel, ELF and the libcs do differently on each processor. */
#pragma once

#include <elf.h>
#include <linux/audit.h>

#define ARCH_NAME "x86-64"
#define ARCH_ELF_MACHINE EM_X86_64
#define ARCH_SECCOMP AUDIT_ARCH_X86_64
#define ARCH_RELOCATION_FILLS_SLOT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#define ARCH_LIBC_PATHS "/lib/x86_64-linux-gnu/libc.so.6", "/lib64/libc.so.6", "/lib/ld-musl-x86_64.so.1"
#define ARCH_URETPROBE_CALL 335
#define ARCH_DEBUG_REGISTERS 4
#define ARCH_STACK_ALIGNMENT 16
#define ARCH_USER_ADDRESSES (1ULL << 47)

/* From the thread pointer. The control block starts there, and thread-local variables lie below it. */
#define GLIBC_CONTROL_BLOCK_SIZE 2304
#define MUSL_CONTROL_BLOCK_SIZE 200
#define GLIBC_FIRST_SPECIFIC 784
#define THREAD_LOCAL_STEP (-8)
