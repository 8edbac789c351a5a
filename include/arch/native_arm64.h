/* What the stack walk in BPF knows of arm64. The names are explained for x86-64. */
#pragma once

#include <linux/types.h>

#define HW_HAS_LINK_REGISTER 1
#define HW_CALL_PUSHES 0
/* Pointer authentication puts a signature above the address. */
#define HW_CODE_ADDRESS_MASK ((1ULL << 48) - 1)

#define HW_SIGNAL_FP 544
#define HW_SIGNAL_LINK 552
#define HW_SIGNAL_SP 560
#define HW_SIGNAL_IP 568

/* For the smallest address space that a kernel can be built with. */
#define HW_TRAMPOLINE_FLOOR (1ULL << 38)

/* GCC saves the return address at the bottom of a frame and clang at its top, with the frame pointer near. */
static inline __u64 hw_frame_pack(__u64 cfa_offset, __u64 fp_offset, __u64 return_offset)
{
    return (fp_offset ? (fp_offset / 8 - return_offset / 8 + 16) & 31 : 0) | (return_offset / 8 & 8191) << 5 |
           (cfa_offset / 16 & 4095) << 18;
}

static inline __u64 hw_frame_cfa_offset(__u64 frame)
{
    return (frame >> 18) * 16;
}

static inline __u64 hw_frame_return_offset(__u64 frame)
{
    return (frame >> 5 & 8191) * 8;
}

static inline __u64 hw_frame_fp_offset(__u64 frame)
{
    return frame & 31 ? hw_frame_return_offset(frame) + ((frame & 31) - 16) * 8 : 0;
}
