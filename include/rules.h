/* Unwind rules, as BPF caches them. Userspace fills the cache, and walk.h reads it.
 *
 * A rule says, for one address in the code, how to get from that function's frame to its caller's. It names
 * the frame's top, which is the caller's stack pointer and in DWARF's terms the CFA:
 *
 *     CFA = (stack or frame pointer) + cfa_offset
 *     return address       at CFA - return_offset
 *     saved frame pointer  at CFA - fp_offset
 *
 * A rule is one word, so that no reader can see half of one:
 *
 *     63                          34 33  32 31            0
 *     | offsets: hw_frame_pack()    | kind | tag of the key |
 *
 * The cache is set-associative. A key is a hash of the address and of the process's code epoch, so the rules
 * of an earlier epoch are simply no longer found. The key's top bits choose a bucket, and the tag tells the
 * bucket's rules apart. An empty way is 0. */
#pragma once

#include <linux/types.h>

#include "records.h"

#define HW_RULE_INDEX_BITS 17 /* the cache is one map value, and Linux 5.10 allows none larger */
#define HW_RULE_BUCKETS (1 << HW_RULE_INDEX_BITS)
#define HW_RULE_WAYS 4

#define HW_RULE_TAG_BITS 32
#define HW_RULE_KIND_SHIFT HW_RULE_TAG_BITS
#define HW_RULE_KIND_MASK 3
#define HW_RULE_OFFSETS_SHIFT (HW_RULE_KIND_SHIFT + 2)

/* Odd numbers with well-mixed bits. The first is 2^64 divided by the golden ratio. */
#define HW_HASH_FACTOR 0x9e3779b97f4a7c15ULL
#define HW_EPOCH_FACTOR 0xd6e8feb86659fd93ULL

/* Whether a return address looks like the one that the kernel puts in its place for a return probe. */
static inline __attribute__((always_inline)) int hw_is_trampoline(__u64 address)
{
    return !(address & (HW_PAGE - 1)) && address >= HW_TRAMPOLINE_FLOOR;
}

enum hw_rule_kind {
    HW_RULE_FROM_SP, /* the CFA is found from the stack pointer */
    HW_RULE_FROM_FP, /* or from the frame pointer */
    HW_RULE_SIGNAL,  /* the frame is the kernel's, and holds the interrupted registers */
    /* The frame is the outermost of its stack. If the rule has offsets, the callers are on another stack,
     * which the frame pointer leads to as with HW_RULE_FROM_FP. */
    HW_RULE_END,
};

struct hw_rule_bucket {
    __u64 ways[HW_RULE_WAYS];
};

struct hw_rules {
    struct hw_rule_bucket buckets[HW_RULE_BUCKETS];
};

/* The part that a code epoch has in every key. */
static inline __u64 hw_rule_seed(__u32 epoch)
{
    return epoch * HW_EPOCH_FACTOR;
}

static inline __u64 hw_rule_key(__u64 seed, __u64 ip)
{
    return (seed ^ ip) * HW_HASH_FACTOR;
}

/* Code that runs once, such as a constructor, may have thousands of calls, and each would miss a cache of
 * single addresses. So a rule can also stand for a *stretch*: an aligned piece of code of this size. */
#define HW_RULE_STRETCH 64

/* What to give hw_rule_key() for the stretch of the instruction that ends at `ip`. It is the stretch's number
 * with all bits flipped, which is no instruction's address. */
static inline __u64 hw_stretch_of(__u64 ip)
{
    return ~((ip - 1) / HW_RULE_STRETCH);
}

static inline __u32 hw_rule_index(__u64 key)
{
    return key >> (64 - HW_RULE_INDEX_BITS);
}

/* The bits just below those of the index. It is never 0, so that no rule looks like an empty way. */
static inline __u32 hw_rule_tag(__u64 key)
{
    return (__u32)(key >> (64 - HW_RULE_INDEX_BITS - HW_RULE_TAG_BITS)) | 1;
}

/* A rule's offsets. If one of the last two is 0, the value is still in its register. */
struct hw_frame {
    __u32 cfa_offset, fp_offset, return_offset;
};

/* Offsets that do not fit are cut off, so ask hw_rule_can_describe() first. */
static inline __u64 hw_rule_pack(__u64 key, enum hw_rule_kind kind, struct hw_frame frame)
{
    __u64 offsets = hw_frame_pack(frame.cfa_offset, frame.fp_offset, frame.return_offset);
    return hw_rule_tag(key) | (__u64)kind << HW_RULE_KIND_SHIFT | offsets << HW_RULE_OFFSETS_SHIFT;
}

static inline enum hw_rule_kind hw_rule_kind(__u64 rule)
{
    return (enum hw_rule_kind)(rule >> HW_RULE_KIND_SHIFT & HW_RULE_KIND_MASK);
}

static inline __u64 hw_rule_cfa_offset(__u64 rule)
{
    return hw_frame_cfa_offset(rule >> HW_RULE_OFFSETS_SHIFT);
}

static inline __u64 hw_rule_fp_offset(__u64 rule)
{
    return hw_frame_fp_offset(rule >> HW_RULE_OFFSETS_SHIFT);
}

static inline __u64 hw_rule_return_offset(__u64 rule)
{
    return hw_frame_return_offset(rule >> HW_RULE_OFFSETS_SHIFT);
}

/* Whether the offsets come out of a rule as they went in. */
static inline int hw_rule_can_describe(struct hw_frame frame)
{
    __u64 rule = hw_rule_pack(0, HW_RULE_FROM_SP, frame);
    return hw_rule_cfa_offset(rule) == frame.cfa_offset && hw_rule_fp_offset(rule) == frame.fp_offset &&
           hw_rule_return_offset(rule) == frame.return_offset;
}
