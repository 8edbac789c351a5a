/* The stack walk that runs in BPF. It also compiles as ordinary C, for userspace and for tests. The includer
 * defines hw_read_memory(), and owns the walk and its array of HW_MAX_FRAMES frames.
 *
 * Each step looks up the rule for the current address (rules.h), finds the frame's top (its CFA) by it, and
 * reads the return address below that. The place of a return address on the stack is its slot:
 *
 *     higher addresses   | the caller's frame   |
 *     CFA -------------> +----------------------+    the next step's stack pointer
 *                        | return address       | <- slot
 *                        | saved frame pointer  |
 *                        | ...                  |
 *     stack pointer ---> +----------------------+
 *
 * The walk reads the stack through a window, a copy of up to HW_WINDOW bytes that it refills as it moves up.
 * Each frame that it finds becomes one word (hw_walked_frame() in records.h), and goes into a hash that
 * identifies the stack. If a rule is not in the cache, the walk stops, and userspace finishes it.
 *
 * last_walk.h and memo.h make a walk shorter by what the thread's earlier walks found.
 *
 * Array indexes are masked, and loops have constant bounds, because the verifier must see that they
 * are safe. */
#pragma once

#include "records.h"
#include "rules.h"

#define HW_WORD 8
#define HW_WINDOW 4096
/* The most frames that hw_walk_fast_steps() takes. About so many differ from the thread's last walk. */
#define HW_FAST_STEPS 6
/* A frame keeps only 16 bits of its slot. With frames no longer than this, those still tell above
 * from below. */
#define HW_LONGEST_REGULAR_FRAME 32767
#define HW_INLINE static inline __attribute__((always_inline))

enum hw_walk_status {
    HW_WALK_GOING,
    HW_WALK_DONE,    /* at the outermost frame, at the depth limit, or at memory that makes no sense */
    HW_WALK_NO_RULE, /* for the latest frame; the walk's registers are that frame's */
};

struct hw_walk {
    /* The registers in the latest frame. From `sp` on, four fields are sent as a struct hw_walk_rest. */
    __u64 ip; /* one past an address inside the current instruction, as a return address is */
    __u64 sp;
    __u64 fp;
    __u64 link; /* the link register, if the latest frame is at an instruction and not behind a call; or 0 */
    /* Some frame's address did not come from a slot a short way above the one before: it came from a signal
     * frame, the link register or a return probe, or the frame is huge. Such a walk cannot be reused. */
    __u64 is_irregular;

    __u64 hash;   /* of the frames so far */
    __u64 seed;   /* hw_rule_seed() of the process's code epoch */
    __u32 count;  /* of the frames so far */
    __u32 depth;  /* the most frames that are wanted */
    __u32 status; /* enum hw_walk_status */

    __u32 window_size; /* 0 if the window holds nothing */
    __u64 top;         /* where the stack ends, or 0 if that is unknown */
    __u64 window_start;
    __u64 window[HW_WINDOW / HW_WORD + 1]; /* as bytes, the compiler would load each word in eight parts */
};

/* Reads the target's memory. Returns 0 on success, and fails as a whole if one page is absent. */
static long hw_read_memory(void *to, __u32 size, __u64 from);

/* Moves the window to start at `address`. Returns whether anything could be read.
 *
 * A read costs much the same whatever its size, so this takes all that may be needed. If that fails, it takes
 * only the rest of the first page. */
HW_INLINE int hw_walk_fill(struct hw_walk *walk, __u64 address)
{
    __u64 rest_of_page = HW_PAGE - (address & (HW_PAGE - 1));
    __u64 size = walk->top > address ? walk->top - address : rest_of_page;
    walk->window_size = 0;
    if (size > HW_WINDOW)
        size = HW_WINDOW;
    if (address % HW_WORD)
        return 0;
    if (hw_read_memory(walk->window, size, address)) {
        if (size <= rest_of_page || hw_read_memory(walk->window, rest_of_page, address))
            return 0;
        size = rest_of_page;
    }
    walk->window_start = address;
    walk->window_size = size & ~(HW_WORD - 1);
    return 1;
}

/* The word at a byte offset into the window. The caller has checked the offset. */
HW_INLINE __u64 hw_window_word(const struct hw_walk *walk, __u64 offset)
{
    return walk->window[(offset & (HW_WINDOW - HW_WORD)) / HW_WORD];
}

/* Reads a word of the stack, and moves the window there if need be. Returns whether it could. */
HW_INLINE int hw_walk_read(struct hw_walk *walk, __u64 address, __u64 *word)
{
    int is_in_window = address - walk->window_start < walk->window_size;
    if (!is_in_window && !hw_walk_fill(walk, address))
        return 0;
    *word = hw_window_word(walk, address - walk->window_start);
    return 1;
}

/* Adds any word to a hash. */
HW_INLINE __u64 hw_mix(__u64 hash, __u64 word)
{
    hash = (hash ^ word) * HW_HASH_FACTOR;
    return hash ^ (hash >> 32);
}

/* A cheaper hw_mix(). It is enough for return addresses, which differ in their low bits. */
HW_INLINE __u64 hw_mix_frame(__u64 hash, __u64 ip)
{
    return (hash ^ ip) * HW_HASH_FACTOR;
}

/* Appends a frame, whose address `ip` lay at `slot`. `flags` are of enum hw_walked_flag. */
HW_INLINE void hw_walk_push(struct hw_walk *walk, __u64 *frames, __u64 ip, __u64 slot, __u64 flags)
{
    frames[walk->count & (HW_MAX_FRAMES - 1)] = hw_walked_frame(ip, slot, flags);
    walk->count++;
    walk->ip = ip;
    walk->hash = hw_mix_frame(walk->hash, ip);
}

/* Begins a walk with no frames. The caller pushes the first. `top` and the window stay as they are. */
HW_INLINE void hw_walk_start(struct hw_walk *walk, __u32 epoch, __u32 depth, __u64 sp, __u64 fp, __u64 link)
{
    walk->hash = hw_rule_seed(epoch);
    walk->seed = walk->hash;
    walk->sp = sp;
    walk->fp = fp;
    walk->link = link;
    walk->count = 0;
    walk->is_irregular = 0;
    walk->depth = depth;
}

/* The cached rule for a key, or 0. Userspace may replace a rule at any time, so each is read only once. */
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

/* The rule for the address itself or else for its stretch, or 0. */
HW_INLINE __u64 hw_rule_at(const struct hw_walk *walk, const struct hw_rules *rules, __u64 ip)
{
    __u64 rule = hw_find_rule(rules, hw_rule_key(walk->seed, ip));
    return rule ? rule : hw_find_rule(rules, hw_rule_key(walk->seed, hw_stretch_of(ip)));
}

/* The enum hw_walked_flag of the frame that a rule leads to.
 *
 * A comparison would become a branch, and the verifier would follow both of its ways. So the sign bit does
 * the work: for a small number, `-n >> 63` is `n != 0`, and `(n - 1) >> 63` is `n == 0`. */
HW_INLINE __u64 hw_flags_by_rule(__u64 rule)
{
    __u64 fp_offset = hw_rule_fp_offset(rule);
    __u64 mismatch = fp_offset ^ (hw_rule_return_offset(rule) + HW_WORD);
    __u64 found_by_fp = (hw_rule_kind(rule) & HW_RULE_FROM_FP) * HW_FOUND_BY_FP;
    __u64 fp_saved = (-fp_offset >> 63) * HW_FP_SAVED;
    __u64 fp_below_slot = ((mismatch - 1) >> 63) * HW_FP_BELOW_SLOT;
    return found_by_fp | fp_saved | fp_below_slot;
}

/* Moves to the caller's frame, and pushes it. `slots` has the true return addresses of the thread's calls
 * that have a return probe. */
HW_INLINE enum hw_walk_status hw_walk_step(struct hw_walk *walk, const struct hw_rules *rules, __u64 *frames,
                                           const struct hw_return_slot *slots)
{
    if (walk->count >= walk->depth)
        return HW_WALK_DONE;
    __u64 rule = hw_rule_at(walk, rules, walk->ip);
    if (!rule)
        return HW_WALK_NO_RULE;

    /* Unless the frame has saved its return address, that is in the link register. */
    __u64 ip = HW_HAS_LINK_REGISTER ? walk->link : 0;
    __u64 cfa;
    __u64 return_offset = hw_rule_return_offset(rule);
    enum hw_rule_kind kind = hw_rule_kind(rule);
    if (kind == HW_RULE_END) {
        if (!hw_rule_cfa_offset(rule))
            return HW_WALK_DONE;
        /* The other stack may lie anywhere. With this, the step below finds the frame there. */
        walk->sp = walk->fp;
        walk->is_irregular = 1;
    }
    if (HW_HAS_LINK_REGISTER)
        walk->link = 0;

    if (kind == HW_RULE_SIGNAL) {
        if (!hw_walk_read(walk, walk->sp + HW_SIGNAL_FP, &walk->fp))
            return HW_WALK_DONE;
        if (HW_HAS_LINK_REGISTER && !hw_walk_read(walk, walk->sp + HW_SIGNAL_LINK, &walk->link))
            return HW_WALK_DONE;
        if (!hw_walk_read(walk, walk->sp + HW_SIGNAL_SP, &cfa))
            return HW_WALK_DONE;
        if (!hw_walk_read(walk, walk->sp + HW_SIGNAL_IP, &ip))
            return HW_WALK_DONE;
        /* This is the interrupted instruction's own address, and the walk wants one past it. */
        ip++;
        walk->is_irregular = 1;
    } else {
        __u64 base = kind == HW_RULE_FROM_FP ? walk->fp : walk->sp;
        cfa = base + hw_rule_cfa_offset(rule);
        __u64 fp_offset = hw_rule_fp_offset(rule);
        /* A slot below the stack pointer means that the frame pointer held something else. */
        if (cfa < walk->sp + return_offset)
            return HW_WALK_DONE;
        if (fp_offset && !hw_walk_read(walk, cfa - fp_offset, &walk->fp))
            return HW_WALK_DONE;
        if (return_offset && !hw_walk_read(walk, cfa - return_offset, &ip))
            return HW_WALK_DONE;
        if (!return_offset || cfa - walk->sp > HW_LONGEST_REGULAR_FRAME)
            walk->is_irregular = 1;
        ip &= HW_CODE_ADDRESS_MASK;
        for (int i = 0; i < HW_MAX_PENDING && hw_is_trampoline(ip); i++) {
            if (slots[i].sp == cfa - HW_CALL_PUSHES) {
                ip = slots[i].address;
                walk->is_irregular = 1;
            }
        }
    }
    /* No code lies in the first page. */
    if (ip < HW_PAGE)
        return HW_WALK_DONE;
    walk->sp = cfa;
    hw_walk_push(walk, frames, ip, cfa - return_offset, hw_flags_by_rule(rule));
    return HW_WALK_GOING;
}

/* Does what up to HW_FAST_STEPS calls of hw_walk_step() would, for as long as the frames are ordinary and lie
 * in the window. It leaves anything else to that function.
 *
 * It makes no call and keeps its state in registers. Under some mitigations, each return in the kernel costs
 * more than five frames do here. `sp` and `cfa` are offsets into the window. */
HW_INLINE void hw_walk_fast_steps(struct hw_walk *walk, const struct hw_rules *rules, __u64 *frames)
{
    __u64 ip = walk->ip;
    __u64 hash = walk->hash;
    __u64 count = walk->count;
    __u64 sp = walk->sp - walk->window_start;
    __u64 end = count + HW_FAST_STEPS < walk->depth ? count + HW_FAST_STEPS : walk->depth;
    if (sp > walk->window_size || sp % HW_WORD)
        return;
    for (int i = 0; i < HW_FAST_STEPS && count < end; i++) {
        __u64 rule = hw_find_rule(rules, hw_rule_key(walk->seed, ip));
        if (!rule)
            break;
        __u64 cfa = sp + hw_rule_cfa_offset(rule);
        __u64 fp_offset = hw_rule_fp_offset(rule);
        __u64 return_offset = hw_rule_return_offset(rule);
        if (hw_rule_kind(rule) != HW_RULE_FROM_SP) {
            /* The frame pointer takes the place of the stack pointer as the base. */
            cfa += walk->fp - walk->window_start - sp;
            if (hw_rule_kind(rule) != HW_RULE_FROM_FP || cfa % HW_WORD)
                break;
        }
        /* The frame, and what it has saved, must lie in the window. */
        if (cfa <= sp || cfa > walk->window_size || fp_offset > cfa)
            break;
        if (HW_HAS_LINK_REGISTER && (!return_offset || return_offset > cfa))
            break;
        __u64 caller = hw_window_word(walk, cfa - return_offset) & HW_CODE_ADDRESS_MASK;
        /* The start of a page may be a return probe's trampoline. */
        if (caller < HW_PAGE || caller % HW_PAGE == 0)
            break;

        if (fp_offset)
            walk->fp = hw_window_word(walk, cfa - fp_offset);
        sp = cfa;
        ip = caller;
        __u64 slot = walk->window_start + sp - return_offset;
        frames[count++ & (HW_MAX_FRAMES - 1)] = hw_walked_frame(ip, slot, hw_flags_by_rule(rule));
        hash = hw_mix_frame(hash, ip);
    }
    if (HW_HAS_LINK_REGISTER && count != walk->count)
        walk->link = 0;
    walk->ip = ip;
    walk->hash = hash;
    walk->count = count;
    walk->sp = walk->window_start + sp;
}
