#include "trace/stacks/rule_cache.h"

/* BPF's rules find a frame at a fixed distance from the stack pointer or the frame pointer, and nothing
 * else. */
static bool is_simple_enough(const struct unwind_rule *rule)
{
    bool is_from_fp = rule->base == processor->fp;
    if (!is_from_fp && rule->base != processor->sp)
        return false;
    /* With a link register, a guess from the frame pointer does not give the caller's stack pointer. */
    bool is_inexact = processor_has_link_register() && rule->is_guessed && is_from_fp;
    return !rule->is_indirect && !rule->is_fp_at_fp && !is_inexact;
}

/* Our offsets from the frame's top are negative, and BPF's are distances. */
static struct hw_frame shape_of(const struct unwind_rule *rule)
{
    return (struct hw_frame){(uint32_t)rule->offset, -(uint32_t)rule_saved_fp(rule),
                             -(uint32_t)rule->return_at};
}

/* Returns whether it is new to BPF, which keeps sending us the rare frame that one word cannot describe. */
static bool cache_rule(const struct rule_cache *cache, uint64_t ip, const struct unwind_rule *rule)
{
    if (rule->kind != UNWIND_FRAME) {
        enum hw_rule_kind kind = rule->kind == UNWIND_SIGNAL ? HW_RULE_SIGNAL : HW_RULE_END;
        return kernel_cache_rule(cache->kernel, cache->epoch, ip, kind, (struct hw_frame){0});
    }
    struct hw_frame shape = shape_of(rule);
    if (!is_simple_enough(rule) || !hw_rule_can_describe(shape))
        return false;
    enum hw_rule_kind kind = rule->base == processor->fp ? HW_RULE_FROM_FP : HW_RULE_FROM_SP;
    return kernel_cache_rule(cache->kernel, cache->epoch, ip, kind, shape);
}

static bool cache_stack_switch(const struct rule_cache *cache, uint64_t ip, const struct unwind_rule *rule)
{
    return is_simple_enough(rule) &&
           kernel_cache_rule(cache->kernel, cache->epoch, ip, HW_RULE_END, shape_of(rule));
}

static uint64_t round_up_to_stretch(uint64_t address)
{
    return (address + HW_RULE_STRETCH - 1) / HW_RULE_STRETCH * HW_RULE_STRETCH;
}

/* Caches the rule for each whole stretch after the frame's call in which it still holds. */
static void cache_following_stretches(const struct rule_cache *cache, const struct walked_frame *frame,
                                      const struct unwind_rule *rule)
{
    uint64_t last_byte_of_call = frame->ip - 1;
    uint64_t rule_end = frame->ip + frame->point->rule_reach;
    uint64_t stretch_end = round_up_to_stretch(last_byte_of_call) + HW_RULE_STRETCH;
    while (stretch_end <= rule_end && cache_rule(cache, hw_stretch_of(stretch_end), rule))
        stretch_end += HW_RULE_STRETCH;
}

static void cache_nearby_calls(const struct rule_cache *cache, const struct walked_frame *frame)
{
    uint64_t bias = frame->ip - frame->offset;
    call_sites calls = code_point_neighbours(cache->modules, frame->file, frame->offset);
    vec_each(call, &calls)
        cache_rule(cache, bias + call->return_address, &call->rule);
}

void rule_cache_take(void *context, const struct walked_frame *frame, const struct unwind_rule *rule)
{
    struct rule_cache *cache = context;
    if (frame_has_switched_stacks(frame)) {
        cache->has_learnt |= cache_stack_switch(cache, frame->ip, rule);
        return;
    }
    if (!cache_rule(cache, frame->ip, rule))
        return;
    cache->has_learnt = true;
    if (frame->point && rule->kind == UNWIND_FRAME) {
        cache_following_stretches(cache, frame, rule);
        cache_nearby_calls(cache, frame);
    }
}
