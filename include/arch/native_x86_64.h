/* What the stack walk (walk.h) knows of x86-64. native_arm64.h defines the same names. */
#pragma once

#include <linux/types.h>

/* Whether a call leaves its return address in a register, and not on the stack. */
#define HW_HAS_LINK_REGISTER 0
/* How far a call moves the stack pointer. */
#define HW_CALL_PUSHES 8
/* The bits of a saved return address that are the address. */
#define HW_CODE_ADDRESS_MASK (~0ULL)

/* Where a signal frame keeps the interrupted registers, from the stack pointer once the handler
 * has returned. */
#define HW_SIGNAL_FP 120
#define HW_SIGNAL_SP 160
#define HW_SIGNAL_IP 168
#define HW_SIGNAL_LINK 0

/* A return probe's trampoline starts a page that the kernel maps above this address. */
#define HW_TRAMPOLINE_FLOOR 0x7f0000000000ULL

/* The offsets of a rule (rules.h) in 30 bits. The return address is always a frame's last word.
 *
 *     29              10 9              0
 *     | cfa_offset / 8  | fp_offset / 8 | */
#define HW_PACKED_FP_MASK 0x3ff
#define HW_PACKED_CFA_SHIFT 10
#define HW_PACKED_CFA_MASK 0xfffff

static inline __u64 hw_frame_pack(__u64 cfa_offset, __u64 fp_offset, __u64 return_offset)
{
    (void)return_offset;
    __u64 fp_field = fp_offset / 8 & HW_PACKED_FP_MASK;
    __u64 cfa_field = cfa_offset / 8 & HW_PACKED_CFA_MASK;
    return fp_field | cfa_field << HW_PACKED_CFA_SHIFT;
}

static inline __u64 hw_frame_cfa_offset(__u64 packed)
{
    return (packed >> HW_PACKED_CFA_SHIFT) * 8;
}

static inline __u64 hw_frame_fp_offset(__u64 packed)
{
    return (packed & HW_PACKED_FP_MASK) * 8;
}

static inline __u64 hw_frame_return_offset(__u64 packed)
{
    (void)packed;
    return HW_CALL_PUSHES;
}
