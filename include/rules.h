/* An unwind rule as BPF caches it. A rule is one word, so that no reader can see half of one:
 * a 32-bit tag, the kind, the frame's size, and where it saved the frame pointer. */
#pragma once

#include <linux/types.h>

#include "records.h"

#define HW_RULE_INDEX_BITS 17
#define HW_RULE_BUCKETS (1 << HW_RULE_INDEX_BITS)
#define HW_RULE_WAYS 4
#define HW_RULE_MAX_CFA_OFFSET (((1 << 20) - 1) * 8)
#define HW_RULE_MAX_FP_OFFSET (((1 << 10) - 1) * 8)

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

static inline __u64 hw_rule_seed(__u32 epoch)
{
    return epoch * 0xd6e8feb86659fd93ULL;
}

static inline __u64 hw_rule_key(__u64 seed, __u64 ip)
{
    return (seed ^ ip) * 0x9e3779b97f4a7c15ULL;
}

static inline __u32 hw_rule_index(__u64 key)
{
    return key >> (64 - HW_RULE_INDEX_BITS);
}

static inline __u32 hw_rule_tag(__u64 key)
{
    return (__u32)(key >> 15) | 1;
}

/* `fp_offset` counts down from the frame's top; 0 means that the frame leaves the register alone. */
static inline __u64 hw_rule_pack(__u64 key, enum hw_rule_kind kind, __u64 cfa_offset, __u64 fp_offset)
{
    return hw_rule_tag(key) | (__u64)kind << 32 | fp_offset / 8 << 34 | cfa_offset / 8 << 44;
}

static inline enum hw_rule_kind hw_rule_kind(__u64 rule)
{
    return (enum hw_rule_kind)(rule >> 32 & 3);
}

static inline __u64 hw_rule_fp_offset(__u64 rule)
{
    return (rule >> 34 & 1023) * 8;
}

static inline __u64 hw_rule_cfa_offset(__u64 rule)
{
    return (rule >> 44) * 8;
}
