/* What the stack walk (walk.h) knows of arm64. native_x86_64.h explains the names. */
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

/* This suits the smallest address space that a kernel can be built with. */
#define HW_TRAMPOLINE_FLOOR (1ULL << 38)

/* The offsets of a rule (rules.h) in 30 bits:
 *
 *     29               18 17                  5 4             0
 *     | cfa_offset / 16  | return_offset / 8   | frame pointer |
 *
 * GCC saves the return address at the bottom of a frame and clang at its top, so it needs a wide field. The
 * frame pointer is always near it. Its field has the distance between the two in words, plus a bias that
 * makes it positive, or 0 if the frame pointer is not saved. */
#define HW_PACKED_FP_MASK 0x1f
#define HW_PACKED_FP_BIAS 16
#define HW_PACKED_RETURN_SHIFT 5
#define HW_PACKED_RETURN_MASK 0x1fff
#define HW_PACKED_CFA_SHIFT 18
#define HW_PACKED_CFA_MASK 0xfff

static inline __u64 hw_frame_pack(__u64 cfa_offset, __u64 fp_offset, __u64 return_offset)
{
    __u64 fp_field = 0;
    if (fp_offset)
        fp_field = (fp_offset / 8 - return_offset / 8 + HW_PACKED_FP_BIAS) & HW_PACKED_FP_MASK;
    __u64 return_field = return_offset / 8 & HW_PACKED_RETURN_MASK;
    __u64 cfa_field = cfa_offset / 16 & HW_PACKED_CFA_MASK;
    return fp_field | return_field << HW_PACKED_RETURN_SHIFT | cfa_field << HW_PACKED_CFA_SHIFT;
}

static inline __u64 hw_frame_cfa_offset(__u64 packed)
{
    return (packed >> HW_PACKED_CFA_SHIFT) * 16;
}

static inline __u64 hw_frame_return_offset(__u64 packed)
{
    return (packed >> HW_PACKED_RETURN_SHIFT & HW_PACKED_RETURN_MASK) * 8;
}

static inline __u64 hw_frame_fp_offset(__u64 packed)
{
    __u64 fp_field = packed & HW_PACKED_FP_MASK;
    return fp_field ? hw_frame_return_offset(packed) + (fp_field - HW_PACKED_FP_BIAS) * 8 : 0;
}
