/* Most of a stack is the same as the thread's last. A walk that comes to a frame of that one goes on by
 * comparing its return addresses with the stack, and needs no rule until one differs. */
#pragma once

#include "walk.h"

/* The last walk's frames lie in the same array as this one's, from here on. */
#define HW_LAST_WALK_AT 144
#define HW_LAST_WALK_FRAMES (HW_MAX_FRAMES - HW_LAST_WALK_AT)
#define HW_FIRST_SHARED_FRAME 2 /* those before it may have no slot */
#define HW_COMPARED_AT_ONCE 32
#define HW_PASSED_AT_ONCE 12
#define HW_COPIED_AT_ONCE 16

struct hw_last_walk {
    __u64 seed;
    __u32 count;
    __u32 next;     /* to be compared */
    __u32 is_whole; /* no limit has cut it short */
    __u32 has_reached_open_call;
    /* A call that was under way then and still is. Nothing beyond it can have changed. */
    __u64 open_call_slot; /* or 0 */
    __u64 open_call_ip;
    /* While this walk follows it. The walk's `ip`, `sp` and `fp` stay those of the frame where it joined. */
    __u64 count_at_join; /* or 0 */
    __u64 hash_at_join;
    __u64 slot;     /* of the latest frame */
    __u64 known_fp; /* the latest that came by; a frame may have saved a later one elsewhere */
};

HW_INLINE __u64 hw_frame_at(const __u64 *frames, __u64 index)
{
    return frames[index & (HW_MAX_FRAMES - 1)];
}

/* How far the second slot lies above the first. Each may be an address or a frame. */
HW_INLINE __u64 hw_slot_distance(__u64 lower, __u64 upper)
{
    return (upper - (lower & HW_SLOT_BITS)) & HW_SLOT_BITS;
}

HW_INLINE void hw_last_walk_start(struct hw_last_walk *last, const struct hw_walk *walk)
{
    /* A longjmp has left it. */
    if (walk->sp > last->open_call_slot + HW_CALL_PUSHES)
        last->open_call_slot = 0;
    last->next = last->seed == walk->seed ? HW_FIRST_SHARED_FRAME : last->count;
    last->count_at_join = last->has_reached_open_call = 0;
}

HW_INLINE void hw_last_walk_close_call(struct hw_last_walk *last, __u64 slot)
{
    if (slot >= last->open_call_slot)
        last->open_call_slot = last->has_reached_open_call = 0;
}

/* For a call that has just been entered, until hw_last_walk_close_call() at its end. Returns whether it is
 * the outermost, which alone counts. */
HW_INLINE int hw_last_walk_open_call(struct hw_last_walk *last, __u64 slot, __u64 ip)
{
    if (slot < last->open_call_slot)
        return 0;
    last->open_call_slot = slot;
    last->open_call_ip = ip;
    last->count = last->has_reached_open_call = 0;
    return 1;
}

/* The same address in the same slot makes the same frame. With a link register the slot is not at a fixed
 * place in the callee's frame, so the callee must be the same too. */
HW_INLINE void hw_last_walk_join(struct hw_last_walk *last, const struct hw_walk *walk, const __u64 *frames)
{
    __u64 frame = hw_frame_at(frames, walk->count - 1), next = last->next, other = 0;
    if (walk->count <= HW_FIRST_SHARED_FRAME || walk->is_irregular)
        return;
    for (int i = 0; i < HW_PASSED_AT_ONCE && next < last->count; i++, next++) {
        other = hw_frame_at(frames, HW_LAST_WALK_AT + next);
        if (hw_slot_distance(frame, other) <= HW_LONGEST_REGULAR_FRAME)
            break;
    }
    last->next = next;
    if (next >= last->count || (frame ^ other) >> 3 ||
        (HW_HAS_LINK_REGISTER && hw_walked_ip(hw_frame_at(frames, walk->count - 2) ^
                                              hw_frame_at(frames, HW_LAST_WALK_AT + next - 1))))
        return;
    last->next = next + 1;
    last->count_at_join = walk->count;
    last->hash_at_join = walk->hash;
    last->slot = walk->sp - hw_slot_distance(frame, walk->sp);
    last->known_fp = walk->fp;
}

HW_INLINE __u64 hw_last_walk_frames_left(const struct hw_last_walk *last, const struct hw_walk *walk)
{
    __u64 left = last->count - last->next, wanted = walk->depth - walk->count;
    return left < wanted ? left : wanted;
}

/* Returns whether more frames may be the same. */
HW_INLINE int hw_last_walk_follow(struct hw_last_walk *last, struct hw_walk *walk, __u64 *frames)
{
    if (last->next >= last->count || walk->count >= walk->depth)
        return 0;
    const __u64 *from = &frames[(HW_LAST_WALK_AT + last->next) & (HW_MAX_FRAMES - 1)];
    __u64 *to = &frames[walk->count & (HW_MAX_FRAMES - 1)];
    __u64 slot = last->slot + hw_slot_distance(last->slot, *from);
    if ((slot - 8 < walk->window_start || slot - walk->window_start >= walk->window_size) &&
        (!hw_walk_fill(walk, slot - 8) || walk->window_size <= 8))
        return 0;

    __u64 hash = walk->hash, start = walk->window_start, size = walk->window_size, done = 0, at = 0;
    __u64 most = hw_last_walk_frames_left(last, walk);
    if (last->open_call_slot >= slot && last->open_call_slot - start < size)
        size = last->open_call_slot - start + 8;
    for (; done < HW_COMPARED_AT_ONCE && done < most; done++) {
        __u64 frame = from[done], ip = hw_walked_ip(frame);
        at = (frame - start) & HW_SLOT_BITS;
        if (at >= size || (hw_window_word(walk, at) & HW_CODE_ADDRESS_MASK) != ip)
            break;
        /* A frame that has grown since may still hold its old return address. */
        if (frame & (HW_FOUND_BY_FP | HW_FP_BELOW_SLOT)) {
            if (frame & HW_FOUND_BY_FP && last->known_fp != start + at - 8)
                break;
            if (frame & HW_FP_BELOW_SLOT)
                last->known_fp = hw_window_word(walk, at - 8);
        }
        to[done] = frame;
        hash = hw_mix_frame(hash, ip);
    }
    walk->hash = hash;
    walk->count += done;
    last->next += done;
    if (done)
        last->slot = start + hw_slot_distance(start, hw_frame_at(frames, walk->count - 1));
    return done < most && (done == HW_COMPARED_AT_ONCE || at >= size);
}

/* A call that was left by a longjmp is never closed, so its address must be there too. */
HW_INLINE int hw_last_walk_has_the_rest(const struct hw_last_walk *last, const struct hw_walk *walk,
                                        const __u64 *frames)
{
    return last->slot == last->open_call_slot &&
           hw_walked_ip(hw_frame_at(frames, walk->count - 1)) == last->open_call_ip &&
           (last->is_whole || last->count - last->next >= walk->depth - walk->count);
}

/* Takes frames unseen. Returns whether there are more. */
HW_INLINE int hw_last_walk_copy(struct hw_last_walk *last, struct hw_walk *walk, __u64 *frames)
{
    const __u64 *from = &frames[(HW_LAST_WALK_AT + last->next) & (HW_MAX_FRAMES - 1)];
    __u64 *to = &frames[walk->count & (HW_MAX_FRAMES - 1)];
    __u64 hash = walk->hash, most = hw_last_walk_frames_left(last, walk), done = 0;
    for (; done < HW_COMPARED_AT_ONCE && done < most; done++)
        hash = hw_mix_frame(hash, hw_walked_ip(to[done] = from[done]));
    walk->hash = hash;
    walk->count += done;
    last->next += done;
    return done < most;
}

/* Finds the registers of the latest frame. Returns whether it could. */
HW_INLINE int hw_last_walk_find_registers(const struct hw_last_walk *last, struct hw_walk *walk,
                                          const struct hw_rules *rules, const __u64 *frames)
{
    __u64 index = walk->count - 1, frame = hw_frame_at(frames, index), slot = last->slot, sp = slot + 8;
    __u64 ip = hw_walked_ip(frame), rule;
    if (HW_HAS_LINK_REGISTER) {
        if (!(rule = hw_rule_at(walk, rules, hw_walked_ip(hw_frame_at(frames, index - 1)))))
            return 0;
        sp = slot + hw_rule_return_offset(rule);
    }
    for (int i = 0; i < HW_PASSED_AT_ONCE && index >= last->count_at_join && !(frame & HW_FP_SAVED); i++) {
        __u64 callee = hw_frame_at(frames, --index);
        slot -= hw_slot_distance(callee, frame);
        frame = callee;
    }
    if (index >= last->count_at_join) {
        __u64 fp;
        rule = hw_rule_at(walk, rules, hw_walked_ip(hw_frame_at(frames, index - 1)));
        if (!hw_rule_fp_offset(rule) ||
            !hw_walk_read(walk, slot + hw_rule_return_offset(rule) - hw_rule_fp_offset(rule), &fp))
            return 0;
        walk->fp = fp;
    }
    walk->ip = ip;
    walk->sp = sp;
    return 1;
}

HW_INLINE void hw_last_walk_leave(struct hw_last_walk *last, struct hw_walk *walk,
                                  const struct hw_rules *rules, const __u64 *frames)
{
    if (walk->count > last->count_at_join && walk->count < walk->depth &&
        !hw_last_walk_find_registers(last, walk, rules, frames)) {
        walk->count = last->count_at_join;
        walk->hash = last->hash_at_join;
    }
    last->count_at_join = 0;
}

/* One round of a walk. */
HW_INLINE enum hw_walk_status hw_walk_on(struct hw_walk *walk, struct hw_last_walk *last,
                                         const struct hw_rules *rules, __u64 *frames,
                                         const struct hw_return_slot *slots)
{
    if (!last->count_at_join) {
        hw_walk_sprint(walk, rules, frames);
        hw_last_walk_join(last, walk, frames);
    }
    if (last->count_at_join) {
        int may_go_on = !last->has_reached_open_call && hw_last_walk_follow(last, walk, frames);
        if (last->has_reached_open_call || hw_last_walk_has_the_rest(last, walk, frames)) {
            last->has_reached_open_call = 1;
            return hw_last_walk_copy(last, walk, frames) ? HW_WALK_GOING : HW_WALK_DONE;
        }
        if (may_go_on)
            return HW_WALK_GOING;
        hw_last_walk_leave(last, walk, rules, frames);
    }
    return hw_walk_step(walk, rules, frames, slots);
}

/* An earlier walk serves better than one that has stopped short. */
HW_INLINE void hw_last_walk_keep(struct hw_last_walk *last, const struct hw_walk *walk, __u64 *frames)
{
    if (walk->status != HW_WALK_DONE || walk->is_irregular || walk->depth > HW_LAST_WALK_AT)
        return;
    last->seed = walk->seed;
    last->count = walk->count < HW_LAST_WALK_FRAMES ? walk->count : HW_LAST_WALK_FRAMES;
    last->is_whole = walk->count < walk->depth && walk->count == last->count;
    for (__u32 i = 0; i < HW_LAST_WALK_FRAMES && i < walk->count; i += HW_COPIED_AT_ONCE)
        __builtin_memcpy(&frames[HW_LAST_WALK_AT + i], &frames[i], HW_COPIED_AT_ONCE * sizeof(*frames));
}
