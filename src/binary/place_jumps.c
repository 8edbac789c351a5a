/* Choosing the sites on tail calls that BPF must know of.
 *
 * A handover is a jump from an allocator's own code to the entry of its free. At that entry it looks like a
 * second call from the same place, and so like a double free. Only a probe on the jump can tell
 * them apart. */
#include "binary/placement.h"

/* The size of `endbr64` and of `bti`, with which a PLT stub may start. */
#define LANDING_PAD_SIZE 4

/* Whether a probe here can tell that the jump is taken. */
static bool is_jump_with_known_condition(const struct instruction *instruction)
{
    return instruction->flow == FLOW_JUMP || instruction->condition != NO_CONDITION;
}

static bool is_jump_within_free(const struct wanted_probe *free_probe, const struct instruction *jump)
{
    /* glibc's free jumps through __free_hook, and a hook may call free again. */
    bool has_hooks = free_probe->allocator && free_probe->allocator->traits.has_malloc_hooks;
    bool may_go_to_hook = has_hooks && is_computed_transfer(jump);
    return may_go_to_hook || jump->target == free_probe->function.address;
}

static bool is_tail_call_to_free(struct binary *binary, struct function from, const struct instruction *jump)
{
    if (function_contains(from, jump->target))
        return false;
    const struct callee *callee = binary_callee_of(binary, jump->target, jump->slot);
    const struct callee *definition = binary_definition_of(binary, callee);
    return definition && definition->role == HW_ROLE_FREE;
}

void place_on_handovers(struct placement *placement, const struct wanted_probe *probe)
{
    struct binary *binary = placement->binary;
    bool is_free = probe->role == HW_ROLE_FREE;
    instruction_vec code = {0};
    if (is_free)
        code = function_reach(binary, probe->function);
    else
        function_decode(binary, probe->function, &code);

    vec_each(jump, &code) {
        if (!is_jump_with_known_condition(jump))
            continue;
        bool is_handover =
            is_free ? is_jump_within_free(probe, jump) : is_tail_call_to_free(binary, probe->function, jump);
        if (!is_handover)
            continue;
        struct hw_site site = plain_site(HW_ROLE_HANDOVER, HW_SITE_MID_FUNCTION);
        site.pointer = processor->arguments[0];
        site.condition = condition_of_jump(jump);
        place_site(placement, jump->address, site, NULL);
    }
    vec_free(&code);
}

static bool is_plt_stub(const struct binary *binary, uint64_t address)
{
    struct instruction first;
    if (!binary_decode(binary, address, &first))
        return false;
    bool is_landing_pad = first.flow == FLOW_NEXT && first.next - first.address == LANDING_PAD_SIZE;
    if (is_landing_pad && !binary_decode(binary, first.next, &first))
        return false;
    return first.flow == FLOW_JUMP && first.slot;
}

static bool may_leave_file(const struct binary *binary, const instruction_vec *reached,
                           const struct instruction *jump)
{
    if (jump->target)
        return is_plt_stub(binary, jump->target);
    if (!jump->slot)
        return true;
    /* A PLT stub serves other callers too, so the site goes on the jump to it, and not on its own jump. */
    bool is_in_stub =
        is_jump_target(reached, jump->address) || is_jump_target(reached, jump->address - LANDING_PAD_SIZE);
    return !is_in_stub;
}

void place_on_jumps_out_of_file(struct placement *placement, const struct wanted_probe *probe)
{
    struct binary *binary = placement->binary;
    instruction_vec reached = function_reach(binary, probe->function);
    vec_each(jump, &reached) {
        if (!is_jump_with_known_condition(jump) || !may_leave_file(binary, &reached, jump))
            continue;
        /* A jump with a frame still on the stack is no tail call. */
        if (!unwind_tables_agree(binary, jump->address, 0))
            continue;
        /* A function that starts with the jump has no room for an entry site before it. */
        bool is_first = jump->address == probe->function.address;
        struct hw_site site = plain_site(is_first ? HW_ROLE_UNSEEN : HW_ROLE_POOL_JUMP, HW_SITE_MID_FUNCTION);
        site.condition = condition_of_jump(jump);
        place_site(placement, jump->address, site, NULL);
    }
    vec_free(&reached);
}
