/* The seam to the processor that BPF shares. src/arch and bpf/arch have each side's own. */
#pragma once

/* The least that any kernel has. Where the true size matters, that is `page_size`. */
#define HW_PAGE 4096
/* Registers go by their index in struct pt_regs. This is room for any processor's. */
#define HW_REGISTERS 36
#define HW_NO_REGISTER 0xff
#define HW_ALWAYS 16 /* beside the processor's own sixteen conditions */

#if defined(__x86_64__) || defined(__TARGET_ARCH_x86)
#include "arch/native_x86_64.h"
#elif defined(__aarch64__) || defined(__TARGET_ARCH_arm64)
#include "arch/native_arm64.h"
#else
#error "only x86-64 and arm64 are supported"
#endif
