#include "output/line_lookup.h"

#include "detect/dispatch.h"
#include "model/origin.h"

/* Each question is asked here as the detector will ask it. The catalog keeps all that it took to answer. */
void look_up_lines_for(const struct analysis *analysis, const struct event *event)
{
    if (event->type == EVENT_FAMILY) {
        u32_vec stacks = analysis_stacks_to_classify(analysis, event);
        vec_each(stack, &stacks)
            stack_from_own_code(analysis->catalog, *stack);
        vec_free(&stacks);
    } else if (event->type == EVENT_OUT_OF_MEMORY || event->type == EVENT_DEVICE_REFUSAL) {
        u32_vec stacks = analysis_stacks_to_group(analysis, event);
        vec_each(stack, &stacks)
            stack_origin_line(analysis->catalog, *stack);
        vec_free(&stacks);
    }
}
