/* Reusing a thread's last stack walk. See walk.h for the terms.
 *
 * Most of a stack is the same as at the thread's last probe, and only the innermost frames differ. So a walk
 * goes through these stages, which hw_walk_on() drives:
 *
 *     last walk        this walk
 *
 *     main             main         copy:    beyond an open call nothing can have changed, so nothing is read
 *     dlopen     ==    dlopen       <- the open call, if there is one
 *     init             init         follow:  compare each old return address with its slot; no rule is needed
 *     load       ==    load         <- join: the same return address in the same slot
 *     parse            read_line    step by rules
 *     malloc           malloc
 *
 * If a comparison fails, the walk leaves the last one: it works out the registers of its latest frame, and
 * goes on by rules. It may join again further up.
 *
 * An open call is one that a probe has seen begin and not yet end. Only dlopen is treated so.
 *
 * Each thread owns one struct hw_last_walk. Both walks' frames share one array, this walk's from index 0 and
 * the last one's from HW_LAST_WALK_AT. */
#pragma once

#include "walk.h"

#define HW_LAST_WALK_AT 144
#define HW_LAST_WALK_FRAMES (HW_MAX_FRAMES - HW_LAST_WALK_AT)
/* The probe's frame and its caller's may have no slot, so a walk cannot join there. */
#define HW_FIRST_SHARED_FRAME 2

/* Bounds of the loops below, in frames. */
#define HW_COMPARED_AT_ONCE 32
#define HW_PASSED_AT_ONCE 12
#define HW_COPIED_AT_ONCE 16

/* A frame's flags lie in so many bits below its slot. */
#define HW_FRAME_FLAG_WIDTH 3

struct hw_last_walk {
    __u64 seed;     /* as in the walk; the frames are void in any other code epoch */
    __u32 count;    /* of its frames */
    __u32 next;     /* the index of the frame that is to be compared next */
    __u32 is_whole; /* no limit has cut it short */

    __u32 has_reached_open_call; /* the current walk has */
    __u64 open_call_slot;        /* 0 if no call is open */
    __u64 open_call_ip;          /* the return address in that slot */

    /* These count while the current walk follows this one. Meanwhile that walk's `ip`, `sp` and `fp` stay
     * those of the frame where it joined. */
    __u64 count_at_join; /* 0 if it has not joined */
    __u64 hash_at_join;
    __u64 slot;     /* the whole address of the latest frame's slot */
    __u64 known_fp; /* the last one seen just below a slot; a frame may have saved a newer one elsewhere */
};

HW_INLINE __u64 hw_frame_at(const __u64 *frames, __u64 index)
{
    return frames[index & (HW_MAX_FRAMES - 1)];
}

/* How far the second slot lies above the first, modulo 64 KiB. Each may be an address or a frame. */
HW_INLINE __u64 hw_slot_distance(__u64 lower, __u64 upper)
{
    return (upper - (lower & HW_SLOT_BITS)) & HW_SLOT_BITS;
}

/* To be called at the start of each walk. */
HW_INLINE void hw_last_walk_start(struct hw_last_walk *last, const struct hw_walk *walk)
{
    /* If the thread is above the open call, a longjmp has left that. */
    if (walk->sp > last->open_call_slot + HW_CALL_PUSHES)
        last->open_call_slot = 0;
    int is_same_epoch = last->seed == walk->seed;
    last->next = is_same_epoch ? HW_FIRST_SHARED_FRAME : last->count;
    last->has_reached_open_call = 0;
    last->count_at_join = 0;
}

/* For the end of a call whose return address lay at `slot`. One that is nested in the open call changes
 * nothing. */
HW_INLINE void hw_last_walk_close_call(struct hw_last_walk *last, __u64 slot)
{
    if (slot >= last->open_call_slot) {
        last->has_reached_open_call = 0;
        last->open_call_slot = 0;
    }
}

/* Makes a call that has just been entered the open call. Returns false, and does nothing, if it is nested in
 * another. The last walk is dropped, so that the next one reads the outer frames afresh. */
HW_INLINE int hw_last_walk_open_call(struct hw_last_walk *last, __u64 slot, __u64 ip)
{
    if (slot < last->open_call_slot)
        return 0;
    last->open_call_slot = slot;
    last->open_call_ip = ip;
    last->has_reached_open_call = 0;
    last->count = 0;
    return 1;
}

/* Joins the last walk if that had this walk's latest frame too. Then `count_at_join` is set. */
HW_INLINE void hw_last_walk_join(struct hw_last_walk *last, const struct hw_walk *walk, const __u64 *frames)
{
    __u64 frame = hw_frame_at(frames, walk->count - 1);
    __u64 next = last->next;
    __u64 old_frame = 0;
    if (walk->count <= HW_FIRST_SHARED_FRAME || walk->is_irregular)
        return;
    /* Passes over the old frames whose slots lie below this one's. */
    for (int i = 0; i < HW_PASSED_AT_ONCE && next < last->count; i++, next++) {
        old_frame = hw_frame_at(frames, HW_LAST_WALK_AT + next);
        if (hw_slot_distance(frame, old_frame) <= HW_LONGEST_REGULAR_FRAME)
            break;
    }
    last->next = next;
    if (next >= last->count)
        return;
    __u64 differs_in_address_or_slot = (frame ^ old_frame) >> HW_FRAME_FLAG_WIDTH;
    if (differs_in_address_or_slot)
        return;
    /* With a link register a slot has no fixed place in the callee's frame, so the callees must match too. */
    if (HW_HAS_LINK_REGISTER) {
        __u64 callee = hw_frame_at(frames, walk->count - 2);
        __u64 old_callee = hw_frame_at(frames, HW_LAST_WALK_AT + next - 1);
        if (hw_walked_ip(callee ^ old_callee))
            return;
    }
    last->next = next + 1;
    last->count_at_join = walk->count;
    last->hash_at_join = walk->hash;
    last->slot = walk->sp - hw_slot_distance(frame, walk->sp);
    last->known_fp = walk->fp;
}

/* How many more frames the last walk has, as far as this one wants them. */
HW_INLINE __u64 hw_last_walk_frames_left(const struct hw_last_walk *last, const struct hw_walk *walk)
{
    __u64 left = last->count - last->next;
    __u64 wanted = walk->depth - walk->count;
    return left < wanted ? left : wanted;
}

/* Takes over the last walk's next frames, for as long as their return addresses are still on the stack. It
 * stops at the open call. Returns whether another call may take more. */
HW_INLINE int hw_last_walk_follow(struct hw_last_walk *last, struct hw_walk *walk, __u64 *frames)
{
    if (last->next >= last->count || walk->count >= walk->depth)
        return 0;
    const __u64 *old_frames = &frames[(HW_LAST_WALK_AT + last->next) & (HW_MAX_FRAMES - 1)];
    __u64 *new_frames = &frames[walk->count & (HW_MAX_FRAMES - 1)];

    /* The window must hold the first slot, and the frame pointer that may be saved below it. */
    __u64 slot = last->slot + hw_slot_distance(last->slot, *old_frames);
    if (slot - HW_WORD < walk->window_start || slot - walk->window_start >= walk->window_size) {
        if (!hw_walk_fill(walk, slot - HW_WORD) || walk->window_size <= HW_WORD)
            return 0;
    }

    __u64 hash = walk->hash;
    __u64 start = walk->window_start;
    __u64 size = walk->window_size;
    __u64 taken = 0;
    __u64 offset = 0; /* of a slot in the window */
    __u64 left = hw_last_walk_frames_left(last, walk);
    if (last->open_call_slot >= slot && last->open_call_slot - start < size)
        size = last->open_call_slot - start + HW_WORD;
    for (; taken < HW_COMPARED_AT_ONCE && taken < left; taken++) {
        __u64 frame = old_frames[taken];
        __u64 ip = hw_walked_ip(frame);
        offset = (frame - start) & HW_SLOT_BITS;
        if (offset >= size || (hw_window_word(walk, offset) & HW_CODE_ADDRESS_MASK) != ip)
            break;
        /* A frame of variable size may have grown over a stale copy of its return address. So its frame
         * pointer must still point just below the slot. */
        if (frame & (HW_FOUND_BY_FP | HW_FP_BELOW_SLOT)) {
            if (frame & HW_FOUND_BY_FP && last->known_fp != start + offset - HW_WORD)
                break;
            if (frame & HW_FP_BELOW_SLOT)
                last->known_fp = hw_window_word(walk, offset - HW_WORD);
        }
        new_frames[taken] = frame;
        hash = hw_mix_frame(hash, ip);
    }
    walk->hash = hash;
    walk->count += taken;
    last->next += taken;
    if (taken)
        last->slot = start + hw_slot_distance(start, hw_frame_at(frames, walk->count - 1));
    if (taken >= left)
        return 0;
    /* Unless the loop's bound or the window's end has stopped it, a frame differed. */
    return taken == HW_COMPARED_AT_ONCE || offset >= size;
}

/* Whether the walk stands at the open call, and the last walk has all that is wanted beyond it. */
HW_INLINE int hw_last_walk_has_the_rest(const struct hw_last_walk *last, const struct hw_walk *walk,
                                        const __u64 *frames)
{
    if (last->slot != last->open_call_slot)
        return 0;
    /* A call that a longjmp has left is never closed, and another may have its slot now. */
    if (hw_walked_ip(hw_frame_at(frames, walk->count - 1)) != last->open_call_ip)
        return 0;
    return last->is_whole || last->count - last->next >= walk->depth - walk->count;
}

/* Takes over the last walk's next frames without a look at the stack. Returns whether there are more. */
HW_INLINE int hw_last_walk_copy(struct hw_last_walk *last, struct hw_walk *walk, __u64 *frames)
{
    const __u64 *old_frames = &frames[(HW_LAST_WALK_AT + last->next) & (HW_MAX_FRAMES - 1)];
    __u64 *new_frames = &frames[walk->count & (HW_MAX_FRAMES - 1)];
    __u64 hash = walk->hash;
    __u64 left = hw_last_walk_frames_left(last, walk);
    __u64 taken = 0;
    for (; taken < HW_COMPARED_AT_ONCE && taken < left; taken++) {
        __u64 frame = old_frames[taken];
        new_frames[taken] = frame;
        hash = hw_mix_frame(hash, hw_walked_ip(frame));
    }
    walk->hash = hash;
    walk->count += taken;
    last->next += taken;
    return taken < left;
}

/* The rule that led to the frame at `index`, which is the rule of its callee. 0 if it is no longer cached. */
HW_INLINE __u64 hw_rule_leading_to(const struct hw_walk *walk, const struct hw_rules *rules,
                                   const __u64 *frames, __u64 index)
{
    return hw_rule_at(walk, rules, hw_walked_ip(hw_frame_at(frames, index - 1)));
}

/* Brings the walk's registers from the frame where it joined to its latest. Returns whether it could. */
HW_INLINE int hw_last_walk_find_registers(const struct hw_last_walk *last, struct hw_walk *walk,
                                          const struct hw_rules *rules, const __u64 *frames)
{
    __u64 index = walk->count - 1;
    __u64 frame = hw_frame_at(frames, index);
    __u64 slot = last->slot;
    __u64 sp = slot + HW_WORD;
    __u64 ip = hw_walked_ip(frame);
    if (HW_HAS_LINK_REGISTER) {
        __u64 rule = hw_rule_leading_to(walk, rules, frames, index);
        if (!rule)
            return 0;
        sp = slot + hw_rule_return_offset(rule);
    }

    /* The frame pointer is the one that the nearest callee has saved. If none has since the join, it is still
     * that of the join. */
    for (int i = 0; i < HW_PASSED_AT_ONCE && index >= last->count_at_join && !(frame & HW_FP_SAVED); i++) {
        index--;
        __u64 callee = hw_frame_at(frames, index);
        slot -= hw_slot_distance(callee, frame);
        frame = callee;
    }
    if (index >= last->count_at_join) {
        __u64 fp;
        __u64 rule = hw_rule_leading_to(walk, rules, frames, index);
        if (!hw_rule_fp_offset(rule))
            return 0;
        __u64 cfa = slot + hw_rule_return_offset(rule);
        if (!hw_walk_read(walk, cfa - hw_rule_fp_offset(rule), &fp))
            return 0;
        walk->fp = fp;
    }
    walk->ip = ip;
    walk->sp = sp;
    return 1;
}

/* Stops following. If the registers cannot be found, the walk goes back to the frame where it joined. */
HW_INLINE void hw_last_walk_leave(struct hw_last_walk *last, struct hw_walk *walk,
                                  const struct hw_rules *rules, const __u64 *frames)
{
    int needs_registers = walk->count > last->count_at_join && walk->count < walk->depth;
    if (needs_registers && !hw_last_walk_find_registers(last, walk, rules, frames)) {
        walk->count = last->count_at_join;
        walk->hash = last->hash_at_join;
    }
    last->count_at_join = 0;
}

/* Takes a walk some frames further. Call it again for as long as it returns HW_WALK_GOING. */
HW_INLINE enum hw_walk_status hw_walk_on(struct hw_walk *walk, struct hw_last_walk *last,
                                         const struct hw_rules *rules, __u64 *frames,
                                         const struct hw_return_slot *slots)
{
    if (!last->count_at_join) {
        hw_walk_fast_steps(walk, rules, frames);
        hw_last_walk_join(last, walk, frames);
    }
    if (last->count_at_join) {
        int may_follow_further = !last->has_reached_open_call && hw_last_walk_follow(last, walk, frames);
        if (last->has_reached_open_call || hw_last_walk_has_the_rest(last, walk, frames)) {
            last->has_reached_open_call = 1;
            return hw_last_walk_copy(last, walk, frames) ? HW_WALK_GOING : HW_WALK_DONE;
        }
        if (may_follow_further)
            return HW_WALK_GOING;
        hw_last_walk_leave(last, walk, rules, frames);
    }
    return hw_walk_step(walk, rules, frames, slots);
}

/* Makes a walk that has ended the last walk. One that is unfinished or irregular leaves the earlier one in
 * place, which serves better. */
HW_INLINE void hw_last_walk_keep(struct hw_last_walk *last, const struct hw_walk *walk, __u64 *frames)
{
    if (walk->status != HW_WALK_DONE || walk->is_irregular)
        return;
    /* So deep a walk needs the whole array for itself. */
    if (walk->depth > HW_LAST_WALK_AT)
        return;
    last->seed = walk->seed;
    last->count = walk->count < HW_LAST_WALK_FRAMES ? walk->count : HW_LAST_WALK_FRAMES;
    last->is_whole = walk->count < walk->depth && walk->count == last->count;
    for (__u32 i = 0; i < HW_LAST_WALK_FRAMES && i < walk->count; i += HW_COPIED_AT_ONCE)
        __builtin_memcpy(&frames[HW_LAST_WALK_AT + i], &frames[i], HW_COPIED_AT_ONCE * sizeof(*frames));
}
