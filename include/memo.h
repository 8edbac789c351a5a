/* A walk that a thread repeats. If the same words lie in the same places again, it is the same stack, and
 * that takes only a few instructions a frame to check. */
#pragma once

#include "walk.h"

#define HW_MEMO_FRAMES 64

struct hw_memo {
    __u64 key; /* of the code epoch, the probe, the stack pointer and the caller; 0 until the walk is repeated
                */
    __u64 hash;
    __u64 digest;
    __u64 count;
    __u16 slots_at[HW_MEMO_FRAMES]; /* in the walk's first window */
};

/* The first frame is the probe's, and has no slot; nor has one from a link register. */
#define HW_FIRST_WITH_SLOT (1 + HW_HAS_LINK_REGISTER)

HW_INLINE __u64 hw_memo_digest(const struct hw_walk *walk, const struct hw_memo *memo)
{
    __u64 digest = 0;
    for (__u32 i = HW_FIRST_WITH_SLOT; i < HW_MEMO_FRAMES && i < memo->count; i++)
        digest = (digest + hw_window_word(walk, memo->slots_at[i])) * HW_HASH_FACTOR;
    return digest;
}

HW_INLINE int hw_memo_matches(const struct hw_walk *walk, const struct hw_memo *memo, __u64 key)
{
    return memo->key == key && memo->slots_at[(memo->count - 1) & (HW_MEMO_FRAMES - 1)] < walk->window_size &&
           hw_memo_digest(walk, memo) == memo->digest;
}

/* Only a walk that its first window served, through ordinary frames, can be checked that way. */
HW_INLINE void hw_memo_keep(const struct hw_walk *walk, const __u64 *frames, __u64 first_window,
                            struct hw_memo *memo, __u64 key)
{
    int is_repeated = memo->hash == walk->hash;
    memo->hash = walk->hash;
    memo->key = 0;
    if (!is_repeated || walk->status != HW_WALK_DONE || walk->is_irregular || walk->count > HW_MEMO_FRAMES ||
        walk->window_start != first_window || !walk->window_size)
        return;
    __u64 digest = 0;
    for (__u32 i = HW_FIRST_WITH_SLOT; i < HW_MEMO_FRAMES && i < walk->count; i++) {
        memo->slots_at[i] = ((frames[i] & HW_SLOT_BITS) - first_window) & HW_SLOT_BITS;
        digest = (digest + hw_window_word(walk, memo->slots_at[i])) * HW_HASH_FACTOR;
    }
    memo->key = key;
    memo->count = walk->count;
    memo->digest = digest;
}
