/* What BPF and userspace both know of the processor that they are built for. What only one side needs is in
 * src/arch and bpf/arch. */
#pragma once

/* The smallest page size of any kernel. Where the true size matters, use `page_size`. */
#define HW_PAGE 4096
/* A register's number is its index in struct pt_regs. This many are room for any processor's. */
#define HW_REGISTERS 36
#define HW_NO_REGISTER 0xff
/* A probe on a conditional jump may count only if the jump's condition holds. 0 to 15 are the processor's own
 * condition codes, and this one is for a probe that counts every time. */
#define HW_ALWAYS 16

#if defined(__x86_64__) || defined(__TARGET_ARCH_x86)
#include "arch/native_x86_64.h"
#elif defined(__aarch64__) || defined(__TARGET_ARCH_arm64)
#include "arch/native_arm64.h"
#else
#error "only x86-64 and arm64 are supported"
#endif
