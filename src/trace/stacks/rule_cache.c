#include "trace/stacks/rule_cache.h"

/* Returns whether it is new to BPF, which keeps sending us the rare frame that one word cannot describe. */
static bool teach(const struct rule_cache *cache, uint64_t ip, const struct unwind_rule *rule)
{
    enum hw_rule_kind kind = rule->kind == UNWIND_SIGNAL ? HW_RULE_SIGNAL : HW_RULE_END;
    struct hw_frame shape = {0};
    if (rule->kind == UNWIND_FRAME) {
        kind = rule->base == processor->fp ? HW_RULE_FROM_FP : HW_RULE_FROM_SP;
        shape = (struct hw_frame){(uint32_t)rule->offset, -(uint32_t)rule_saved_fp(rule),
                                  -(uint32_t)rule->return_at};
        bool is_inexact = processor_has_link() && rule->is_guessed && kind == HW_RULE_FROM_FP;
        if ((rule->base != processor->fp && rule->base != processor->sp) || rule->is_indirect ||
            rule->is_fp_at_fp || is_inexact || !hw_rule_can_describe(shape))
            return false;
    }
    return kernel_cache_rule(cache->kernel, cache->epoch, ip, kind, shape);
}

static void teach_stretches(const struct rule_cache *cache, const struct walked_frame *frame,
                            const struct unwind_rule *rule)
{
    uint64_t end = frame->ip + frame->point->rule_reach;
    uint64_t last = (frame->ip + HW_RULE_STRETCH - 2) / HW_RULE_STRETCH * HW_RULE_STRETCH + HW_RULE_STRETCH;
    while (last <= end && teach(cache, hw_stretch_of(last), rule))
        last += HW_RULE_STRETCH;
}

static void teach_neighbours(const struct rule_cache *cache, const struct walked_frame *frame)
{
    call_sites calls = code_point_neighbours(cache->modules, frame->file, frame->offset);
    vec_each(call, &calls)
        teach(cache, frame->ip - frame->offset + call->return_address, &call->rule);
}

void rule_cache_take(void *context, const struct walked_frame *frame, const struct unwind_rule *rule)
{
    struct rule_cache *cache = context;
    if (!teach(cache, frame->ip, rule))
        return;
    cache->has_learnt = true;
    if (frame->point && rule->kind == UNWIND_FRAME) {
        teach_stretches(cache, frame, rule);
        teach_neighbours(cache, frame);
    }
}
