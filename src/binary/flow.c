#include "binary/flow.h"

#include "binary/unwind_rule.h"

#define MAX_FUNCTION_SIZE 65536
#define MAX_REACH 8192

bool function_decode(const struct binary *binary, struct function function, instruction_vec *out)
{
    size_t wanted = MIN(function.size, MAX_FUNCTION_SIZE), at = 0;
    uint8_t *bytes = must_alloc(wanted);
    size_t size = elf_file_read(binary->file, function.address, bytes, wanted);
    struct instruction instruction;
    while (at < size && instruction_decode(bytes + at, size - at, function.address + at, &instruction)) {
        vec_push(out, instruction);
        at = instruction.next - function.address;
    }
    free(bytes);
    return at == function.size;
}

/* After a call that never returns comes padding, another function, or data. */
static bool continues_after_call(struct binary *binary, struct function function, uint64_t next)
{
    return next - function.address < function.size || binary_rule_goes_on(binary, next);
}

static uint64_t jump_destination(struct binary *binary, const struct instruction *jump)
{
    if (jump->target)
        return jump->target;
    const struct callee *callee = jump->slot ? binary_callee_of(binary, 0, jump->slot) : NULL;
    return callee ? callee->definition : 0;
}

static bool is_first_visit(struct map *seen, uint64_t address)
{
    return address && seen->count < MAX_REACH && !map_put(seen, address)->value++;
}

instruction_vec function_reach(struct binary *binary, struct function function)
{
    instruction_vec reached = {0}, own = {0};
    u64_vec starts = {0};
    struct map seen = {0};

    /* Jump tables and exception handlers lead to code that no jump names. */
    function_decode(binary, function, &own);
    vec_each(instruction, &own) {
        is_first_visit(&seen, instruction->address);
        vec_push(&reached, *instruction);
    }
    vec_each(instruction, &own)
        if (instruction->flow == FLOW_JUMP || instruction->flow == FLOW_BRANCH)
            vec_push(&starts, jump_destination(binary, instruction));
    while (starts.count) {
        struct instruction at = {.next = starts.items[--starts.count]};
        while (is_first_visit(&seen, at.next) && binary_decode(binary, at.next, &at)) {
            vec_push(&reached, at);
            if (at.flow == FLOW_JUMP || at.flow == FLOW_BRANCH)
                vec_push(&starts, jump_destination(binary, &at));
            if (at.flow == FLOW_JUMP || at.flow == FLOW_RETURN || at.flow == FLOW_TRAP)
                break;
            /* musl has no tables to ask, and keeps no data among its code. */
            if (at.flow == FLOW_CALL && !binary->is_musl && !continues_after_call(binary, function, at.next))
                break;
        }
    }
    vec_free(&own);
    vec_free(&starts);
    map_free(&seen);
    return reached;
}

struct function function_cold_part(const struct binary *binary, struct function function)
{
    enum {
        LAST_BLOCK = 32,
        MAX_COLD_SIZE = 1 << 17
    };
    instruction_vec code = {0};
    uint64_t first = UINT64_MAX, last = 0;
    function_decode(binary, function, &code);
    vec_each(instruction, &code) {
        if (instruction->flow == FLOW_BRANCH && instruction->target - function.address >= function.size) {
            first = MIN(first, instruction->target);
            last = MAX(last, instruction->target);
        }
    }
    vec_free(&code);
    return last && last - first < MAX_COLD_SIZE ? (struct function){first, last - first + LAST_BLOCK}
                                                : (struct function){0};
}

bool function_calls(struct binary *binary, struct function function, uint64_t target)
{
    instruction_vec reached = function_reach(binary, function);
    bool found = false;
    vec_each(instruction, &reached) {
        const struct callee *callee = instruction->flow == FLOW_CALL
                                          ? binary_callee_of(binary, instruction->target, instruction->slot)
                                          : NULL;
        found |= instruction->target == target || (callee && callee->definition == target);
    }
    vec_free(&reached);
    return found;
}

/* The first branch after the call tests its result, and zero means that another thread did the work. */
static uint64_t start_of_initializer(const struct binary *binary, uint64_t after_acquire)
{
    struct instruction at = {.next = after_acquire};
    for (int steps = 0; steps < 16 && binary_decode(binary, at.next, &at); steps++)
        if (at.flow == FLOW_BRANCH)
            return at.is_taken_if_zero ? at.next : at.target;
    return 0;
}

u64_vec guarded_calls(struct binary *binary, uint64_t after_acquire)
{
    u64_vec calls = {0}, starts = {0};
    struct map seen = {0};
    vec_push(&starts, start_of_initializer(binary, after_acquire));
    while (starts.count) {
        struct instruction at = {.next = starts.items[--starts.count]};
        while (is_first_visit(&seen, at.next) && binary_decode(binary, at.next, &at)) {
            const struct callee *callee =
                at.flow == FLOW_CALL ? binary_callee_of(binary, at.target, at.slot) : NULL;
            if ((callee && callee->role == HW_ROLE_INIT_END) || at.flow == FLOW_RETURN ||
                at.flow == FLOW_TRAP)
                break;
            if (at.flow == FLOW_CALL)
                vec_push(&calls, at.next);
            else if (at.flow == FLOW_BRANCH)
                vec_push(&starts, at.target);
            else if (at.flow == FLOW_JUMP)
                at.next = at.target;
        }
    }
    vec_free(&starts);
    map_free(&seen);
    return calls;
}
