/* Choosing the sites that show which thread runs the routine of a once flag.
 *
 * pthread_once jumps to a slow path that has no name. Waiters go there too, but only the thread that wins the
 * compare-and-swap on the flag reaches the indirect call of the routine. So the sites go around that call,
 * and read the flag's address from a callee-saved register. libc++'s __call_once has a mutex in place of the
 * compare-and-swap, and copies its argument to such a register. */
#include "binary/placement.h"
#include "model/catalog.h"

/* The callee-saved register that holds the flag's address, and the instruction that showed it. */
struct flag_register {
    uint8_t number;
    uint64_t found_at; /* 0 if none was found */
};

/* Only __call_once is listed with an argument in landmarks.c. */
static bool is_call_once(const struct wanted_probe *probe)
{
    return probe->arguments[0];
}

static uint8_t flag_register_at(const struct wanted_probe *probe, const struct instruction *instruction)
{
    /* arm64 has its compare-and-swap in a helper function. */
    if (!is_call_once(probe) && !processor_has_link_register())
        return instruction->swapped_at;
    return instruction->copy_from == processor->arguments[0] ? instruction->copy_to : HW_NO_REGISTER;
}

static void mark_flag_register(struct binary *binary, const struct instruction *call, uint32_t roles,
                               uint8_t number)
{
    vec_push(&binary->marks, (struct marked_range){call->address, call->next, roles, number});
}

/* Marks the code as a once function's, and finds the register on the way. */
static struct flag_register mark_once_code(struct binary *binary, const struct wanted_probe *probe,
                                           const instruction_vec *code)
{
    struct flag_register flag = {HW_NO_REGISTER, 0};
    vec_each(instruction, code) {
        binary_mark(binary, instruction->address, instruction->next, FRAME_ONCE);
        uint8_t number = flag_register_at(probe, instruction);
        if (!flag.found_at && register_is_saved(number))
            flag = (struct flag_register){number, instruction->address};
        /* All of __call_once's waiters sleep on one condition, so only the register tells their flag. */
        if (is_call_once(probe) && flag.found_at && instruction->flow == FLOW_CALL)
            mark_flag_register(binary, instruction, FRAME_ONCE, flag.number);
    }
    return flag;
}

/* The first indirect call from `start` on. A cleanup handler in a cold part is called indirectly too. */
static const struct instruction *find_routine_call(const instruction_vec *code, uint64_t start)
{
    const struct instruction *nearest = NULL;
    vec_each(call, code) {
        if (call->flow != FLOW_CALL || !is_computed_transfer(call))
            continue;
        /* The distance to a call before `start` wraps round, so such a call is the last choice. */
        if (!nearest || call->address - start < nearest->address - start)
            nearest = call;
    }
    return nearest;
}

/* The nearest instruction before `call` that is no call itself, if it runs straight on. Otherwise NULL. */
static const struct instruction *find_site_before(const instruction_vec *code, const struct instruction *call)
{
    const struct instruction *at = call;
    while (at->flow == FLOW_CALL) {
        if (at == code->items || at[-1].next != at->address)
            return NULL;
        at--;
    }
    return at->flow == FLOW_NEXT ? at : NULL;
}

void place_around_once_routine(struct placement *placement, const struct wanted_probe *probe,
                               const instruction_vec *code)
{
    struct binary *binary = placement->binary;
    instruction_vec reached = {0};
    if (is_call_once(probe))
        vec_append(&reached, code);
    else
        reached = function_reach(binary, probe->function);

    struct flag_register flag = mark_once_code(binary, probe, &reached);
    const struct instruction *call = find_routine_call(&reached, flag.found_at);
    const struct instruction *before = call ? find_site_before(&reached, call) : NULL;
    if (before && flag.number != HW_NO_REGISTER) {
        mark_flag_register(binary, call, FRAME_ONCE_CALL, flag.number);
        struct hw_site site = plain_site(HW_ROLE_ONCE_BEGIN, HW_SITE_MID_FUNCTION);
        site.pointer = flag.number;
        place_site(placement, before->address, site, NULL);
        site.role = HW_ROLE_INIT_END;
        place_site(placement, call->next, site, NULL);
    }
    vec_free(&reached);
}
