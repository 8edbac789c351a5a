/* The stack walk that runs in BPF, and the cache of rules that it walks by. It also compiles as ordinary
 * C. The includer defines hw_read_memory() and hw_rule_bucket(). */
#pragma once

#include "records.h"
#include "rules.h"

#define HW_WINDOW 4096
#define HW_SPRINT 16
#define HW_MEMO_FRAMES 64
#define HW_INLINE static inline __attribute__((always_inline))

enum hw_walk_status {
    HW_WALK_GOING,
    HW_WALK_DONE,
    HW_WALK_NO_RULE, /* for the last frame; sp and bp are that frame's */
};

struct hw_walk {
    __u64 ip; /* one past an address inside the current instruction, as a return address is */
    __u64 sp;
    __u64 fp;
    __u64 hash;
    __u64 seed; /* hw_rule_seed() of the process's code epoch */
    __u32 count;
    __u32 depth;
    __u32 status;
    __u32 window_size;
    __u64 is_irregular; /* some frame's address is not the word below its top */
    __u64 top;          /* of the stack, or 0 */
    __u64 window_start;
    __u64 first_sp;
    __u16 slots_at[HW_MEMO_FRAMES];  /* where each frame's address lay, from first_sp */
    __u64 window[HW_WINDOW / 8 + 1]; /* as bytes, the compiler would load each word in eight parts */
};

/* A finished walk. If the same words lie in the same places again, it is the same stack, and checking that
 * takes a tenth of the time: no load waits for the one before. */
struct hw_memo {
    __u64 key; /* of the code epoch, the probe, the stack pointer and the caller */
    __u64 hash;
    __u64 digest;
    __u64 count;
    __u16 slots_at[HW_MEMO_FRAMES];
};

static long hw_read_memory(void *to, __u32 size, __u64 from);
static const struct hw_rule_bucket *hw_rule_bucket(__u32 index);

/* A read costs much the same whatever its size, so we take all that may be needed. It fails whole if one
 * page is absent. */
HW_INLINE int hw_walk_fill(struct hw_walk *walk, __u64 address)
{
    __u64 in_page = HW_PAGE - (address & (HW_PAGE - 1));
    __u64 size = walk->top > address ? walk->top - address : in_page;
    walk->window_size = 0;
    if (size > HW_WINDOW)
        size = HW_WINDOW;
    if (address & 7)
        return 0;
    if (hw_read_memory(walk->window, size, address)) {
        if (size <= in_page || hw_read_memory(walk->window, in_page, address))
            return 0;
        size = in_page;
    }
    walk->window_start = address;
    walk->window_size = size & ~7;
    return 1;
}

HW_INLINE __u64 hw_window_word(const struct hw_walk *walk, __u64 at)
{
    return walk->window[(at & (HW_WINDOW - 8)) / 8];
}

HW_INLINE int hw_walk_read(struct hw_walk *walk, __u64 address, __u64 *word)
{
    if (address - walk->window_start >= walk->window_size && !hw_walk_fill(walk, address))
        return 0;
    *word = hw_window_word(walk, address - walk->window_start);
    return 1;
}

HW_INLINE __u64 hw_mix_frame(__u64 hash, __u64 ip)
{
    hash = (hash ^ ip) * 0x9e3779b97f4a7c15ULL;
    return hash ^ (hash >> 32);
}

HW_INLINE void hw_walk_push(struct hw_walk *walk, __u64 *frames, __u64 ip)
{
    frames[walk->count & (HW_MAX_FRAMES - 1)] = ip;
    walk->slots_at[walk->count & (HW_MEMO_FRAMES - 1)] =
        walk->sp - HW_RETURN_ADDRESS_BELOW_TOP - walk->first_sp;
    walk->count++;
    walk->ip = ip;
    walk->hash = hw_mix_frame(walk->hash, ip);
}

/* Leaves `top`, `first_sp` and the window as they are. */
HW_INLINE void hw_walk_start(struct hw_walk *walk, __u32 epoch, __u32 depth, __u64 sp, __u64 fp)
{
    walk->seed = walk->hash = hw_rule_seed(epoch);
    walk->sp = sp;
    walk->fp = fp;
    walk->count = 0;
    walk->is_irregular = 0;
    walk->depth = depth;
}

HW_INLINE __u64 hw_find_rule(__u64 seed, __u64 ip)
{
    __u64 key = hw_rule_key(seed, ip);
    const struct hw_rule_bucket *bucket = hw_rule_bucket(hw_rule_index(key));
    if (!bucket)
        return 0;
    for (int way = 0; way < HW_RULE_WAYS; way++) {
        __u64 rule = *(const volatile __u64 *)&bucket->ways[way];
        if ((__u32)rule == hw_rule_tag(key))
            return rule;
    }
    return 0;
}

/* Moves to the caller's frame. `slots` undoes return probes. */
HW_INLINE enum hw_walk_status hw_walk_step(struct hw_walk *walk, __u64 *frames,
                                           const struct hw_return_slot *slots)
{
    if (walk->count >= walk->depth)
        return HW_WALK_DONE;
    __u64 rule = hw_find_rule(walk->seed, walk->ip);
    if (!rule)
        return HW_WALK_NO_RULE;

    __u64 ip, cfa;
    enum hw_rule_kind kind = hw_rule_kind(rule);
    if (kind == HW_RULE_END)
        return HW_WALK_DONE;
    if (kind == HW_RULE_SIGNAL) {
        if (!hw_walk_read(walk, walk->sp + HW_SIGNAL_FP, &walk->fp) ||
            !hw_walk_read(walk, walk->sp + HW_SIGNAL_SP, &cfa) ||
            !hw_walk_read(walk, walk->sp + HW_SIGNAL_IP, &ip))
            return HW_WALK_DONE;
        ip++;
        walk->is_irregular = 1;
    } else {
        cfa = (kind == HW_RULE_FROM_FP ? walk->fp : walk->sp) + hw_rule_cfa_offset(rule);
        __u64 saved_fp = hw_rule_fp_offset(rule);
        if (cfa <= walk->sp || (saved_fp && !hw_walk_read(walk, cfa - saved_fp, &walk->fp)) ||
            !hw_walk_read(walk, cfa - HW_RETURN_ADDRESS_BELOW_TOP, &ip))
            return HW_WALK_DONE;
        for (int i = 0; i < HW_MAX_PENDING && hw_is_trampoline(ip); i++)
            if (slots[i].sp == cfa - HW_RETURN_ADDRESS_BELOW_TOP) {
                ip = slots[i].address;
                walk->is_irregular = 1;
            }
    }
    if (ip < HW_PAGE)
        return HW_WALK_DONE;
    walk->sp = cfa;
    hw_walk_push(walk, frames, ip);
    return HW_WALK_GOING;
}

/* Does what hw_walk_step() would for as long as nothing unusual comes, with no call and little in memory.
 * Under some mitigations each return in the kernel costs more than five frames do here. */
HW_INLINE void hw_walk_sprint(struct hw_walk *walk, __u64 *frames)
{
    __u64 ip = walk->ip, sp = walk->sp;
    for (int i = 0; i < HW_SPRINT && walk->count < walk->depth; i++) {
        __u64 rule = hw_find_rule(walk->seed, ip);
        if (!rule || hw_rule_kind(rule) > HW_RULE_FROM_FP)
            return;
        __u64 cfa = (hw_rule_kind(rule) == HW_RULE_FROM_FP ? walk->fp : sp) + hw_rule_cfa_offset(rule);
        __u64 at = cfa - walk->window_start, saved_fp = hw_rule_fp_offset(rule);
        if (cfa <= sp || at - HW_RETURN_ADDRESS_BELOW_TOP >= walk->window_size || saved_fp > at || at % 8)
            return;
        ip = hw_window_word(walk, at - HW_RETURN_ADDRESS_BELOW_TOP);
        if (ip < HW_PAGE || !(ip & (HW_PAGE - 1)))
            return;
        if (saved_fp)
            walk->fp = hw_window_word(walk, at - saved_fp);
        walk->sp = sp = cfa;
        hw_walk_push(walk, frames, ip);
    }
}

/* The window must start at first_sp. The first frame is the probe's, and has no slot. */
HW_INLINE __u64 hw_memo_digest(const struct hw_walk *walk, const struct hw_memo *memo)
{
    __u64 digest = 0;
    for (__u32 i = 1; i < HW_MEMO_FRAMES && i < memo->count; i++)
        digest = (digest + hw_window_word(walk, memo->slots_at[i])) * 0x9e3779b97f4a7c15ULL;
    return digest;
}

HW_INLINE int hw_memo_matches(const struct hw_walk *walk, const struct hw_memo *memo, __u64 key)
{
    return memo->key == key && memo->slots_at[(memo->count - 1) & (HW_MEMO_FRAMES - 1)] < walk->window_size &&
           hw_memo_digest(walk, memo) == memo->digest;
}

/* Only a walk that its first window served, through ordinary frames, can be checked that way. */
HW_INLINE void hw_memo_keep(const struct hw_walk *walk, struct hw_memo *memo, __u64 key)
{
    if (walk->status != HW_WALK_DONE || walk->is_irregular || walk->count > HW_MEMO_FRAMES ||
        walk->window_start != walk->first_sp || walk->sp - walk->first_sp > walk->window_size)
        return;
    __builtin_memcpy(memo->slots_at, walk->slots_at, sizeof(memo->slots_at));
    memo->key = key;
    memo->hash = walk->hash;
    memo->count = walk->count;
    memo->digest = hw_memo_digest(walk, memo);
}
