/* The stack walk that runs in BPF, and the cache of rules that it walks by. It also compiles as ordinary
 * C. The includer defines hw_read_memory(). */
#pragma once

#include "records.h"
#include "rules.h"

#define HW_WINDOW 4096
#define HW_SPRINT 6 /* about as many frames as differ from the last walk's */
#define HW_LONGEST_REGULAR_FRAME 32767
#define HW_HASH_FACTOR 0x9e3779b97f4a7c15ULL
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
    __u64 link; /* the link register, if the last frame is at an instruction and not behind a call; or 0 */
    __u64 is_irregular; /* some frame's address is not a word on the stack, a short way above the last */
    __u64 hash;
    __u64 seed; /* hw_rule_seed() of the process's code epoch */
    __u32 count;
    __u32 depth;
    __u32 status;
    __u32 window_size;
    __u64 top; /* of the stack, or 0 */
    __u64 window_start;
    __u64 window[HW_WINDOW / 8 + 1]; /* as bytes, the compiler would load each word in eight parts */
};

static long hw_read_memory(void *to, __u32 size, __u64 from);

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

HW_INLINE __u64 hw_mix(__u64 hash, __u64 word)
{
    hash = (hash ^ word) * HW_HASH_FACTOR;
    return hash ^ (hash >> 32);
}

/* Enough for return addresses, which differ in their low bits. */
HW_INLINE __u64 hw_mix_frame(__u64 hash, __u64 ip)
{
    return (hash ^ ip) * HW_HASH_FACTOR;
}

/* `slot` is where on the stack the address lies. */
HW_INLINE void hw_walk_push(struct hw_walk *walk, __u64 *frames, __u64 ip, __u64 slot, __u64 flags)
{
    frames[walk->count & (HW_MAX_FRAMES - 1)] = hw_walked_frame(ip, slot, flags);
    walk->count++;
    walk->ip = ip;
    walk->hash = hw_mix_frame(walk->hash, ip);
}

/* Leaves `top` and the window as they are. */
HW_INLINE void hw_walk_start(struct hw_walk *walk, __u32 epoch, __u32 depth, __u64 sp, __u64 fp, __u64 link)
{
    walk->seed = walk->hash = hw_rule_seed(epoch);
    walk->sp = sp;
    walk->fp = fp;
    walk->link = link;
    walk->count = 0;
    walk->is_irregular = 0;
    walk->depth = depth;
}

HW_INLINE __u64 hw_find_rule(const struct hw_rules *rules, __u64 key)
{
    const struct hw_rule_bucket *bucket = &rules->buckets[hw_rule_index(key)];
    for (int way = 0; way < HW_RULE_WAYS; way++) {
        __u64 rule = *(const volatile __u64 *)&bucket->ways[way];
        if ((__u32)rule == hw_rule_tag(key))
            return rule;
    }
    return 0;
}

/* 0 if there is none. */
HW_INLINE __u64 hw_rule_at(const struct hw_walk *walk, const struct hw_rules *rules, __u64 ip)
{
    __u64 rule = hw_find_rule(rules, hw_rule_key(walk->seed, ip));
    return rule ? rule : hw_find_rule(rules, hw_rule_key(walk->seed, hw_stretch_of(ip)));
}

/* For the frame that the rule leads to. Without branches, since the verifier would follow each. */
HW_INLINE __u64 hw_flags_by_rule(__u64 rule)
{
    __u64 saved_fp = hw_rule_fp_offset(rule), elsewhere = saved_fp ^ (hw_rule_return_offset(rule) + 8);
    return (hw_rule_kind(rule) & HW_RULE_FROM_FP) * HW_FOUND_BY_FP | (-saved_fp >> 63) * HW_FP_SAVED |
           ((elsewhere - 1) >> 63) * HW_FP_BELOW_SLOT;
}

/* Moves to the caller's frame. `slots` undoes return probes. */
HW_INLINE enum hw_walk_status hw_walk_step(struct hw_walk *walk, const struct hw_rules *rules, __u64 *frames,
                                           const struct hw_return_slot *slots)
{
    if (walk->count >= walk->depth)
        return HW_WALK_DONE;
    __u64 rule = hw_rule_at(walk, rules, walk->ip);
    if (!rule)
        return HW_WALK_NO_RULE;

    __u64 ip = HW_HAS_LINK_REGISTER ? walk->link : 0, cfa, return_offset = hw_rule_return_offset(rule);
    enum hw_rule_kind kind = hw_rule_kind(rule);
    if (kind == HW_RULE_END)
        return HW_WALK_DONE;
    if (HW_HAS_LINK_REGISTER)
        walk->link = 0;
    if (kind == HW_RULE_SIGNAL) {
        if (!hw_walk_read(walk, walk->sp + HW_SIGNAL_FP, &walk->fp) ||
            (HW_HAS_LINK_REGISTER && !hw_walk_read(walk, walk->sp + HW_SIGNAL_LINK, &walk->link)) ||
            !hw_walk_read(walk, walk->sp + HW_SIGNAL_SP, &cfa) ||
            !hw_walk_read(walk, walk->sp + HW_SIGNAL_IP, &ip))
            return HW_WALK_DONE;
        ip++;
        walk->is_irregular = 1;
    } else {
        cfa = (kind == HW_RULE_FROM_FP ? walk->fp : walk->sp) + hw_rule_cfa_offset(rule);
        __u64 saved_fp = hw_rule_fp_offset(rule);
        if (cfa < walk->sp + return_offset || (saved_fp && !hw_walk_read(walk, cfa - saved_fp, &walk->fp)) ||
            (return_offset && !hw_walk_read(walk, cfa - return_offset, &ip)))
            return HW_WALK_DONE;
        if (!return_offset || cfa - walk->sp > HW_LONGEST_REGULAR_FRAME)
            walk->is_irregular = 1;
        ip &= HW_CODE_ADDRESS_MASK;
        for (int i = 0; i < HW_MAX_PENDING && hw_is_trampoline(ip); i++)
            if (slots[i].sp == cfa - HW_CALL_PUSHES) {
                ip = slots[i].address;
                walk->is_irregular = 1;
            }
    }
    if (ip < HW_PAGE)
        return HW_WALK_DONE;
    walk->sp = cfa;
    hw_walk_push(walk, frames, ip, cfa - return_offset, hw_flags_by_rule(rule));
    return HW_WALK_GOING;
}

/* Does what hw_walk_step() would for as long as nothing unusual comes, with no call and little in memory.
 * Under some mitigations each return in the kernel costs more than five frames do here. */
HW_INLINE void hw_walk_sprint(struct hw_walk *walk, const struct hw_rules *rules, __u64 *frames)
{
    __u64 ip = walk->ip, hash = walk->hash, count = walk->count, at = walk->sp - walk->window_start;
    __u64 end = count + HW_SPRINT < walk->depth ? count + HW_SPRINT : walk->depth;
    if (at > walk->window_size || at % 8)
        return;
    for (int i = 0; i < HW_SPRINT && count < end; i++) {
        __u64 rule = hw_find_rule(rules, hw_rule_key(walk->seed, ip));
        if (!rule)
            break;
        __u64 top = at + hw_rule_cfa_offset(rule), saved_fp = hw_rule_fp_offset(rule),
              return_offset = hw_rule_return_offset(rule);
        if (hw_rule_kind(rule) != HW_RULE_FROM_SP) {
            top += walk->fp - walk->window_start - at;
            if (hw_rule_kind(rule) != HW_RULE_FROM_FP || top % 8)
                break;
        }
        if (top <= at || top > walk->window_size || saved_fp > top ||
            (HW_HAS_LINK_REGISTER && (!return_offset || return_offset > top)))
            break;
        __u64 caller = hw_window_word(walk, top - return_offset) & HW_CODE_ADDRESS_MASK;
        if (caller < HW_PAGE || !(caller & (HW_PAGE - 1)))
            break;
        if (saved_fp)
            walk->fp = hw_window_word(walk, top - saved_fp);
        at = top;
        ip = caller;
        frames[count++ & (HW_MAX_FRAMES - 1)] =
            hw_walked_frame(ip, walk->window_start + at - return_offset, hw_flags_by_rule(rule));
        hash = hw_mix_frame(hash, ip);
    }
    if (HW_HAS_LINK_REGISTER && count != walk->count)
        walk->link = 0;
    walk->ip = ip;
    walk->hash = hash;
    walk->count = count;
    walk->sp = walk->window_start + at;
}
