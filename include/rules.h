/* An unwind rule as BPF caches it. A rule is one word, so that no reader can see half of one:
 * a 32-bit tag, the kind, the frame's size, and where it saved the frame pointer and the return address. */
#pragma once

#include <linux/types.h>

#include "records.h"

#define HW_RULE_INDEX_BITS 17 /* no value of a map could be larger on Linux 5.10 */
#define HW_RULE_BUCKETS (1 << HW_RULE_INDEX_BITS)
#define HW_RULE_WAYS 4

static inline __attribute__((always_inline)) int hw_is_trampoline(__u64 address)
{
    return !(address & (HW_PAGE - 1)) && address >= HW_TRAMPOLINE_FLOOR;
}

enum hw_rule_kind {
    HW_RULE_FROM_SP,
    HW_RULE_FROM_FP,
    HW_RULE_SIGNAL,
    HW_RULE_END,
};

struct hw_rule_bucket {
    __u64 ways[HW_RULE_WAYS];
};

struct hw_rules {
    struct hw_rule_bucket buckets[HW_RULE_BUCKETS];
};

static inline __u64 hw_rule_seed(__u32 epoch)
{
    return epoch * 0xd6e8feb86659fd93ULL;
}

static inline __u64 hw_rule_key(__u64 seed, __u64 ip)
{
    return (seed ^ ip) * 0x9e3779b97f4a7c15ULL;
}

/* A constructor may make thousands of calls, each of them once. So a rule can also stand for all of an
 * aligned stretch of code, under an address that no instruction has. */
#define HW_RULE_STRETCH 64

static inline __u64 hw_stretch_of(__u64 ip)
{
    return ~((ip - 1) / HW_RULE_STRETCH);
}

static inline __u32 hw_rule_index(__u64 key)
{
    return key >> (64 - HW_RULE_INDEX_BITS);
}

static inline __u32 hw_rule_tag(__u64 key)
{
    return (__u32)(key >> 15) | 1;
}

/* The last two count down from the frame's top; 0 means that the frame leaves the register alone. */
struct hw_frame {
    __u32 cfa_offset, fp_offset, return_offset;
};

static inline __u64 hw_rule_pack(__u64 key, enum hw_rule_kind kind, struct hw_frame frame)
{
    return hw_rule_tag(key) | (__u64)kind << 32 |
           hw_frame_pack(frame.cfa_offset, frame.fp_offset, frame.return_offset) << 34;
}

static inline enum hw_rule_kind hw_rule_kind(__u64 rule)
{
    return (enum hw_rule_kind)(rule >> 32 & 3);
}

static inline __u64 hw_rule_cfa_offset(__u64 rule)
{
    return hw_frame_cfa_offset(rule >> 34);
}

static inline __u64 hw_rule_fp_offset(__u64 rule)
{
    return hw_frame_fp_offset(rule >> 34);
}

static inline __u64 hw_rule_return_offset(__u64 rule)
{
    return hw_frame_return_offset(rule >> 34);
}

static inline int hw_rule_can_describe(struct hw_frame frame)
{
    __u64 rule = hw_rule_pack(0, HW_RULE_FROM_SP, frame);
    return hw_rule_cfa_offset(rule) == frame.cfa_offset && hw_rule_fp_offset(rule) == frame.fp_offset &&
           hw_rule_return_offset(rule) == frame.return_offset;
}
