/* Choosing the sites that see a function's result without a return probe.
 *
 * The plain choice is each `ret`, which the kernel single-steps. The epilogue is the straight run of
 * instructions that ends with that `ret`. If every way into the epilogue is a jump or a branch, at which the
 * result is in a register already, probes on those do the same for a tenth of the cost. */
#include "binary/placement.h"
#include "binary/register_origins.h"

struct epilogue {
    const struct instruction *first, *ret;
};

/* The instruction that ends where this one starts, or NULL. */
static const struct instruction *adjacent_before(const instruction_vec *code,
                                                 const struct instruction *instruction)
{
    if (instruction == code->items || instruction[-1].next != instruction->address)
        return NULL;
    return instruction - 1;
}

static struct epilogue find_epilogue(const instruction_vec *code, const struct instruction *ret)
{
    struct epilogue epilogue = {ret, ret};
    for (;;) {
        const struct instruction *before = adjacent_before(code, epilogue.first);
        if (!before || before->flow != FLOW_NEXT || !has_known_sp_change(before))
            return epilogue;
        epilogue.first = before;
    }
}

/* Appends the exit for a jump that, under `condition`, leads to the start of `rest`. Returns false if that
 * jump cannot serve as one. */
static bool add_exit(struct binary *binary, const struct instruction *jump, uint8_t condition,
                     struct epilogue rest, site_vec *exits)
{
    if (!jump->is_emulated || condition > HW_ALWAYS || binary_has_site(binary, jump->address))
        return false;
    /* A site has one condition, so it cannot stand for both outcomes of a branch. */
    vec_each(earlier, exits)
        if (earlier->address == jump->address)
            return false;

    struct register_origins origins = origins_at_start();
    int32_t frame_size = 0;
    for (const struct instruction *instruction = rest.first; instruction < rest.ret; instruction++) {
        origins_step(&origins, instruction);
        frame_size += instruction->sp_change;
    }
    uint8_t result = origins.of[processor->result];
    if (result >= processor->general_registers || frame_size < 0 || frame_size > MAX_SITE_FRAME_SIZE)
        return false;
    if (!unwind_tables_agree(binary, jump->address, (uint32_t)frame_size))
        return false;

    struct hw_site site = plain_site(HW_ROLE_EXIT, HW_SITE_MID_FUNCTION);
    site.pointer = result;
    site.condition = condition;
    site.frame_size = (uint16_t)frame_size;
    vec_push(exits, (struct probe_site){jump->address, .site = site});
    return true;
}

/* Returns false unless each way into the epilogue has got an exit. */
static bool find_exits_before(struct binary *binary, const instruction_vec *code, struct epilogue epilogue,
                              site_vec *exits)
{
    const struct instruction *before = adjacent_before(code, epilogue.first);
    if (!before || before->flow != FLOW_BRANCH)
        return false;
    if (!add_exit(binary, before, opposite_condition(before->condition), epilogue, exits))
        return false;

    vec_each(jump, code) {
        if (!is_jump_or_branch(jump))
            continue;
        /* A jump through a table may lead anywhere. */
        if (is_computed_transfer(jump))
            return false;
        for (struct epilogue rest = epilogue; rest.first <= rest.ret; rest.first++)
            if (jump->target == rest.first->address &&
                !add_exit(binary, jump, condition_of_jump(jump), rest, exits))
                return false;
    }
    return true;
}

/* Places the exits for one `ret`, either all of them or none. */
static bool place_before_epilogue(struct placement *placement, const instruction_vec *code,
                                  const struct instruction *ret)
{
    site_vec exits = {0};
    bool is_complete = find_exits_before(placement->binary, code, find_epilogue(code, ret), &exits);
    if (is_complete)
        vec_each(exit, &exits)
            place_site(placement, exit->address, exit->site, NULL);
    vec_free(&exits);
    return is_complete;
}

/* The kernel cannot probe arm64's `retaa`. The instruction before it, which releases the frame, stands in. */
static void place_before_refused_return(struct placement *placement, const struct instruction *last,
                                        struct hw_site site)
{
    bool changes_result = last->written & REGISTER_BIT(processor->result);
    if (last->flow != FLOW_NEXT || changes_result || last->sp_change < 0) {
        note_obstacle(placement, OBSTACLE_REFUSED);
        return;
    }
    site.frame_size = (uint16_t)last->sp_change;
    if (unwind_tables_agree(placement->binary, last->address, site.frame_size))
        place_site(placement, last->address, site, NULL);
    else
        note_obstacle(placement, OBSTACLE_UNWIND_TABLES);
}

/* Only a heap's or a pool's functions are called often enough to gain by it. */
static bool may_exit_before_epilogue(struct binary *binary, const struct wanted_probe *probe)
{
    if (!probe->allocator && !is_pool_role(probe->role))
        return false;
    /* A result that goes to memory may be stored only in the epilogue. */
    if (probe->site_flags & HW_SITE_CUDA || strchr(probe->arguments, 'o'))
        return false;
    return !function_has_rseq(binary, probe->function);
}

void place_at_exits(struct placement *placement, const struct wanted_probe *probe, enum hw_role role,
                    bool has_own_exits)
{
    struct binary *binary = placement->binary;
    instruction_vec reached = function_reach(binary, probe->function);
    bool may_exit_early = may_exit_before_epilogue(binary, probe);
    struct hw_site site = plain_site(role, HW_SITE_MID_FUNCTION);
    site.pointer = processor->result;
    site.condition = HW_ALWAYS;

    vec_each(ret, &reached) {
        if (ret->flow != FLOW_RETURN)
            continue;
        bool is_own = function_contains(probe->function, ret->address);
        if (is_own && has_own_exits)
            continue;
        if (!unwind_tables_agree(binary, ret->address, 0)) {
            note_obstacle(placement, OBSTACLE_UNWIND_TABLES);
            continue;
        }
        if (ret->is_refused && ret > reached.items) {
            place_before_refused_return(placement, ret - 1, site);
            continue;
        }
        bool prefers_branches = may_exit_early && is_own && !ret->is_emulated;
        if (!prefers_branches || !place_before_epilogue(placement, &reached, ret))
            place_site(placement, ret->address, site, NULL);
    }
    vec_free(&reached);
}
