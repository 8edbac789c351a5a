/* All that the programs know of the processor. Each file in arch/ defines the same arch_* functions, and
 * the one for x86-64 explains them. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "arch.h"
#include "kernels.bpf.h"
#include "records.h"

/* Reads a word of kernel memory. Gives 0 if that fails. */
static __always_inline __u64 kernel_word(__u64 address)
{
    __u64 word = 0;
    bpf_probe_read_kernel(&word, sizeof(word), (const void *)address);
    return word;
}

/* A pointer as a plain number. The verifier refuses a cast, but loses track of a value that a helper has
 * copied. */
static __always_inline __u64 number_of(const void *pointer)
{
    return kernel_word((__u64)&pointer);
}

#ifdef __TARGET_ARCH_arm64
#include "arch/arm64.bpf.h"
#else
#include "arch/x86_64.bpf.h"
#endif
