#include "binary/flow.h"

#include "binary/unwind_rule.h"

#define MAX_FUNCTION_SIZE 65536
#define MAX_VISITED_INSTRUCTIONS 8192
#define MAX_COLD_PART_SIZE (1 << 17)
/* A guess at the size of a cold part's last basic block, of which only the start is known. */
#define LAST_COLD_BLOCK_SIZE 32
#define MAX_INSTRUCTIONS_TO_GUARD_TEST 16

/* A search through the code that visits each instruction once. */
struct traversal {
    u64_vec pending; /* addresses from which to go on; 0 stands for one that is unknown */
    struct map visited;
};

static bool is_first_visit(struct traversal *traversal, uint64_t address)
{
    if (!address || traversal->visited.count >= MAX_VISITED_INSTRUCTIONS)
        return false;
    struct map_entry *entry = map_put(&traversal->visited, address);
    bool is_first = !entry->value;
    entry->value = true;
    return is_first;
}

static uint64_t take_pending(struct traversal *traversal)
{
    return traversal->pending.items[--traversal->pending.count];
}

static void traversal_free(struct traversal *traversal)
{
    vec_free(&traversal->pending);
    map_free(&traversal->visited);
}

bool is_jump_target(const instruction_vec *code, uint64_t address)
{
    vec_each(instruction, code)
        if (instruction->target == address && instruction->flow != FLOW_CALL)
            return true;
    return false;
}

bool function_decode(const struct binary *binary, struct function function, instruction_vec *out)
{
    size_t wanted = MIN(function.size, MAX_FUNCTION_SIZE);
    uint8_t *bytes = must_alloc(wanted);
    size_t size = elf_file_read(binary->file, function.address, bytes, wanted);
    size_t at = 0;
    while (at < size) {
        uint64_t address = function.address + at;
        /* The signature before an abort handler is data, and decoding it would miss the handler's start. */
        if (rseq_is_abort_handler(&binary->rseq, address + RSEQ_SIGNATURE_SIZE)) {
            at += RSEQ_SIGNATURE_SIZE;
            continue;
        }
        struct instruction instruction;
        if (!instruction_decode(bytes + at, size - at, address, &instruction))
            break;
        vec_push(out, instruction);
        at = instruction.next - function.address;
    }
    free(bytes);
    return at == function.size;
}

/* Behind a call that never returns comes padding, another function, or data. */
static bool continues_after_call(struct binary *binary, struct function function, uint64_t next)
{
    /* musl has no unwind tables to ask, and keeps no data among its code. */
    return binary->is_musl || function_contains(function, next) || binary_rule_goes_on(binary, next);
}

static bool falls_through(struct binary *binary, struct function function,
                          const struct instruction *instruction)
{
    if (instruction->flow == FLOW_CALL)
        return continues_after_call(binary, function, instruction->next);
    return instruction->flow == FLOW_NEXT || instruction->flow == FLOW_BRANCH;
}

/* 0 if it is unknown, or in another file. */
static uint64_t jump_destination(struct binary *binary, const struct instruction *jump)
{
    if (jump->target)
        return jump->target;
    const struct callee *callee = binary_callee_of(binary, 0, jump->slot);
    return callee ? callee->definition : 0;
}

/* Queues where a thread can go from the instruction, other than to the next one. */
static void queue_destinations(struct binary *binary, struct traversal *traversal,
                               const struct instruction *instruction)
{
    if (is_jump_or_branch(instruction))
        vec_push(&traversal->pending, jump_destination(binary, instruction));
    uint64_t abort_handler = rseq_abort_handler_of(&binary->rseq, instruction->address);
    if (abort_handler)
        vec_push(&traversal->pending, abort_handler);
}

instruction_vec function_reach(struct binary *binary, struct function function)
{
    instruction_vec reached = {0};
    struct traversal traversal = {0};

    /* Jump tables and exception handlers lead to code that no jump names, so all of the function counts. */
    function_decode(binary, function, &reached);
    vec_each(instruction, &reached) {
        is_first_visit(&traversal, instruction->address);
        queue_destinations(binary, &traversal, instruction);
    }
    while (traversal.pending.count) {
        uint64_t address = take_pending(&traversal);
        struct instruction instruction;
        while (is_first_visit(&traversal, address) && binary_decode(binary, address, &instruction)) {
            vec_push(&reached, instruction);
            queue_destinations(binary, &traversal, &instruction);
            if (!falls_through(binary, function, &instruction))
                break;
            address = instruction.next;
        }
    }
    traversal_free(&traversal);
    return reached;
}

bool function_has_rseq(struct binary *binary, struct function function)
{
    if (!binary->rseq.ranges.count)
        return false;
    instruction_vec reached = function_reach(binary, function);
    bool is_found = false;
    vec_each(instruction, &reached)
        is_found |= rseq_is_in_section(&binary->rseq, instruction->address);
    vec_free(&reached);
    return is_found;
}

/* NULL if the instruction is no call, or nothing is known of what it calls. */
static const struct callee *callee_of_call(struct binary *binary, const struct instruction *instruction)
{
    if (instruction->flow != FLOW_CALL)
        return NULL;
    return binary_callee_of(binary, instruction->target, instruction->slot);
}

bool function_calls(struct binary *binary, struct function function, uint64_t target)
{
    instruction_vec reached = function_reach(binary, function);
    bool is_found = false;
    vec_each(instruction, &reached) {
        const struct callee *callee = callee_of_call(binary, instruction);
        if (instruction->target == target || (callee && callee->definition == target))
            is_found = true;
    }
    vec_free(&reached);
    return is_found;
}

struct function function_cold_part(const struct binary *binary, struct function function)
{
    instruction_vec code = {0};
    uint64_t lowest = UINT64_MAX, highest = 0;
    function_decode(binary, function, &code);
    vec_each(instruction, &code) {
        if (instruction->flow == FLOW_BRANCH && !function_contains(function, instruction->target)) {
            lowest = MIN(lowest, instruction->target);
            highest = MAX(highest, instruction->target);
        }
    }
    vec_free(&code);
    if (!highest || highest - lowest >= MAX_COLD_PART_SIZE)
        return (struct function){0};
    /* Much of it may be reached only by indirect jumps, but it has an entry of its own in the unwind tables.
     */
    uint64_t end = binary_next_unwind_entry(binary, highest);
    if (!end || end - lowest >= MAX_COLD_PART_SIZE)
        end = highest + LAST_COLD_BLOCK_SIZE;
    return (struct function){lowest, end - lowest};
}

/* The first branch after the call tests its result, and zero means that another thread did the work. */
static uint64_t start_of_initializer(const struct binary *binary, uint64_t after_acquire)
{
    uint64_t address = after_acquire;
    struct instruction instruction;
    for (int i = 0; i < MAX_INSTRUCTIONS_TO_GUARD_TEST && binary_decode(binary, address, &instruction); i++) {
        if (instruction.flow == FLOW_BRANCH)
            return instruction.is_taken_if_zero ? instruction.next : instruction.target;
        address = instruction.next;
    }
    return 0;
}

static bool ends_initializer(struct binary *binary, const struct instruction *instruction)
{
    if (instruction->flow == FLOW_RETURN || instruction->flow == FLOW_TRAP)
        return true;
    const struct callee *callee = callee_of_call(binary, instruction);
    return callee && callee->role == HW_ROLE_INIT_END;
}

u64_vec guarded_calls(struct binary *binary, uint64_t after_acquire)
{
    u64_vec return_addresses = {0};
    struct traversal traversal = {0};
    vec_push(&traversal.pending, start_of_initializer(binary, after_acquire));
    while (traversal.pending.count) {
        uint64_t address = take_pending(&traversal);
        struct instruction instruction;
        while (is_first_visit(&traversal, address) && binary_decode(binary, address, &instruction)) {
            if (ends_initializer(binary, &instruction))
                break;
            if (instruction.flow == FLOW_CALL)
                vec_push(&return_addresses, instruction.next);
            else if (instruction.flow == FLOW_BRANCH)
                vec_push(&traversal.pending, instruction.target);
            address = instruction.flow == FLOW_JUMP ? instruction.target : instruction.next;
        }
    }
    traversal_free(&traversal);
    return return_addresses;
}
