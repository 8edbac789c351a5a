/* The seam to the processor that BPF shares. src/arch and bpf/arch.bpf.h have each side's own. */
#pragma once

#if defined(__x86_64__) || defined(__TARGET_ARCH_x86)
#include "arch/x86_64.h"
#else
#error "only x86-64 is supported"
#endif
