#include "binary/dataflow.h"

#define MAX_STEPS 512

static struct step *step_at(const step_vec *steps, uint64_t address)
{
    size_t count = vec_count_up_to(steps, instruction.address, address);
    return count && steps->items[count - 1].instruction.address == address ? &steps->items[count - 1] : NULL;
}

/* The code does not say which calls never return. This one is given a constant, such as a message, and the
 * compiler has aligned what follows. */
static bool looks_fatal(const struct binary *binary, const step_vec *steps, const struct step *call)
{
    if (!call->next || !call->next->instruction.is_plain_nop)
        return false;
    for (const struct step *step = call; step-- > steps->items && step->instruction.flow == FLOW_NEXT;) {
        const struct elf_segment *segment = elf_file_segment_at(binary->file, step->instruction.points_at);
        if (step->instruction.points_at && segment && !segment->is_writable)
            return true;
    }
    return false;
}

static bool link_steps(const struct binary *binary, step_vec *steps)
{
    uint64_t start = steps->items[0].instruction.address,
             end = steps->items[steps->count - 1].instruction.next;
    vec_each(step, steps) {
        const struct instruction *instruction = &step->instruction;
        enum flow flow = instruction->flow;
        if (flow == FLOW_NEXT || flow == FLOW_BRANCH || flow == FLOW_CALL) {
            step->next = step_at(steps, instruction->next);
            if (!step->next && flow != FLOW_CALL && !instruction->is_padding)
                return false;
        }
        if (flow == FLOW_CALL && (step->is_last = looks_fatal(binary, steps, step)))
            step->next = NULL;
        if (flow != FLOW_JUMP && flow != FLOW_BRANCH)
            continue;
        step->target = step_at(steps, instruction->target);
        step->departs = !step->target;
        if (step->departs &&
            (instruction->target ? instruction->target - start < end - start : !instruction->slot))
            return false;
    }
    return true;
}

static register_set bit_of(uint8_t number)
{
    return number < HW_REGISTERS ? REGISTER_BIT(number) & GENERAL_REGISTERS : 0;
}

static register_set argument_after(const struct step *step)
{
    const struct instruction *instruction = &step->instruction;
    if (instruction->flow == FLOW_CALL)
        return step->argument_in & SAVED_MASK;
    return (step->argument_in & ~instruction->written) |
           (step->argument_in & bit_of(instruction->copy_from) ? bit_of(instruction->copy_to) : 0);
}

static bool follow_argument(step_vec *steps, uint8_t argument)
{
    steps->items[0].is_reached = true;
    steps->items[0].argument_in = bit_of(argument);
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        vec_each(from, steps) {
            if (!from->is_reached)
                continue;
            int64_t frame_size = (int64_t)from->frame_size - from->instruction.sp_change;
            if (from->instruction.is_sp_lost || from->instruction.is_sp_from_fp || frame_size < 0 ||
                frame_size > UINT16_MAX)
                return false;
            struct step *successors[] = {from->next, from->target};
            for (size_t i = 0; i < COUNT_OF(successors); i++) {
                struct step *to = successors[i];
                if (!to)
                    continue;
                if (to->is_reached && to->frame_size != frame_size)
                    return false;
                register_set holders =
                    argument_after(from) & (to->is_reached ? to->argument_in : NEVER_RETURNS);
                has_changed |= !to->is_reached || holders != to->argument_in;
                to->is_reached = true;
                to->frame_size = (int32_t)frame_size;
                to->argument_in = holders;
            }
        }
    }
    return true;
}

static register_set result_before(const struct step *step)
{
    const struct instruction *instruction = &step->instruction;
    if (instruction->flow == FLOW_RETURN)
        return bit_of(processor->result);
    if (step->departs)
        return 0;
    register_set after = (step->next ? step->next->result_in : NEVER_RETURNS) &
                         (step->target ? step->target->result_in : NEVER_RETURNS);
    if (after == NEVER_RETURNS)
        return after;
    /* A callee might allocate or free, and the result must come after that. */
    if (instruction->flow == FLOW_CALL)
        return after & RESULT_IS_ZERO;
    if (after & bit_of(instruction->cleared))
        return RESULT_IS_ZERO;
    return (after & ~(instruction->written & GENERAL_REGISTERS)) |
           (after & bit_of(instruction->copy_to) ? bit_of(instruction->copy_from) : 0);
}

static void follow_result(step_vec *steps)
{
    vec_each(step, steps)
        step->result_in = NEVER_RETURNS;
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        for (size_t i = steps->count; i--;) {
            struct step *step = &steps->items[i];
            register_set holders = step->result_in & result_before(step);
            has_changed |= holders != step->result_in;
            step->result_in = holders;
        }
    }
}

step_vec dataflow_of(const struct binary *binary, const instruction_vec *code, uint8_t argument)
{
    step_vec steps = {0};
    if (code->count > MAX_STEPS)
        return steps;
    vec_each(instruction, code)
        vec_push(&steps, (struct step){.instruction = *instruction});
    if (steps.items && link_steps(binary, &steps) && follow_argument(&steps, argument))
        follow_result(&steps);
    else
        vec_free(&steps);
    return steps;
}
