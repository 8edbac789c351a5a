/* Recognizing a stack without walking it. See walk.h for the terms.
 *
 * A thread in a loop comes to a probe with the same stack again and again. Once a walk has given the same
 * stack twice in a row, a memo notes where its slots lie in the window, and a digest of the words in them. If
 * a later probe finds the same digest there, it is the same stack. That takes a few instructions a frame.
 *
 * Each thread owns a few memos. A memo has the stack's hash, but not its frames. */
#pragma once

#include "walk.h"

#define HW_MEMO_FRAMES 64

struct hw_memo {
    /* A hash of the code epoch, the probe, the stack pointer and the caller. 0 while the memo is
     * not valid. */
    __u64 key;
    __u64 hash;                     /* of the latest walk's stack, even while the memo is not valid */
    __u64 digest;                   /* of the words in the slots */
    __u64 count;                    /* of frames */
    __u16 slots_at[HW_MEMO_FRAMES]; /* offsets into the window that the walk began with */
};

/* The first frame is the probe's, and has no slot. Nor has the second, if it came from a link register. */
#define HW_FIRST_WITH_SLOT (1 + HW_HAS_LINK_REGISTER)

HW_INLINE __u64 hw_memo_mix(__u64 digest, __u64 word)
{
    return (digest + word) * HW_HASH_FACTOR;
}

/* The digest of what the memo's slots hold now. */
HW_INLINE __u64 hw_memo_digest(const struct hw_walk *walk, const struct hw_memo *memo)
{
    __u64 digest = 0;
    for (__u32 i = HW_FIRST_WITH_SLOT; i < HW_MEMO_FRAMES && i < memo->count; i++)
        digest = hw_memo_mix(digest, hw_window_word(walk, memo->slots_at[i]));
    return digest;
}

/* Whether the stack in the walk's freshly filled window is the memo's. */
HW_INLINE int hw_memo_matches(const struct hw_walk *walk, const struct hw_memo *memo, __u64 key)
{
    if (memo->key != key)
        return 0;
    __u32 outermost_slot = memo->slots_at[(memo->count - 1) & (HW_MEMO_FRAMES - 1)];
    return outermost_slot < walk->window_size && hw_memo_digest(walk, memo) == memo->digest;
}

/* Notes a walk that has ended. `first_window` is where the window started when the walk began. */
HW_INLINE void hw_memo_keep(const struct hw_walk *walk, const __u64 *frames, __u64 first_window,
                            struct hw_memo *memo, __u64 key)
{
    int is_repeated = memo->hash == walk->hash;
    memo->hash = walk->hash;
    memo->key = 0;
    if (!is_repeated)
        return;
    if (walk->status != HW_WALK_DONE || walk->is_irregular || walk->count > HW_MEMO_FRAMES)
        return;
    /* A later check has only the first window, so that must have held every slot. */
    if (walk->window_start != first_window || !walk->window_size)
        return;

    __u64 digest = 0;
    for (__u32 i = HW_FIRST_WITH_SLOT; i < HW_MEMO_FRAMES && i < walk->count; i++) {
        __u64 slot = frames[i] & HW_SLOT_BITS;
        memo->slots_at[i] = (slot - first_window) & HW_SLOT_BITS;
        digest = hw_memo_mix(digest, hw_window_word(walk, memo->slots_at[i]));
    }
    memo->key = key;
    memo->count = walk->count;
    memo->digest = digest;
}
