/* What the stack walk in BPF knows of x86-64. */
#pragma once

#include <linux/types.h>

#define HW_HAS_LINK_REGISTER 0
/* How far a call moves the stack pointer. */
#define HW_CALL_PUSHES 8
#define HW_CODE_ADDRESS_MASK (~0ULL)

/* Where a signal frame keeps the interrupted registers. */
#define HW_SIGNAL_FP 120
#define HW_SIGNAL_SP 160
#define HW_SIGNAL_IP 168
#define HW_SIGNAL_LINK 0

/* A return probe's trampoline starts a page that the kernel maps near the top of the address space. */
#define HW_TRAMPOLINE_FLOOR 0x7f0000000000ULL

/* A frame in 30 bits: see rules.h. The return address is always its last word. */
static inline __u64 hw_frame_pack(__u64 cfa_offset, __u64 fp_offset, __u64 return_offset)
{
    (void)return_offset;
    return (fp_offset / 8 & 1023) | (cfa_offset / 8 & 0xfffff) << 10;
}

static inline __u64 hw_frame_cfa_offset(__u64 frame)
{
    return (frame >> 10) * 8;
}

static inline __u64 hw_frame_fp_offset(__u64 frame)
{
    return (frame & 1023) * 8;
}

static inline __u64 hw_frame_return_offset(__u64 frame)
{
    (void)frame;
    return 8;
}
