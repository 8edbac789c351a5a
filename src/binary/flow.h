/* Following the control flow of a function. The kernel puts a probe wherever it is told, even into the middle
 * of an instruction. So every address that comes from here was reached by decoding from a known start.
 *
 * A jump is unconditional, and a branch is conditional. A cold part is rarely run code that the compiler has
 * moved away from its function. The caller frees every vector that it gets. */
#pragma once

#include "binary/callees.h"

typedef VEC(struct instruction) instruction_vec;

static inline bool is_jump_or_branch(const struct instruction *instruction)
{
    return instruction->flow == FLOW_JUMP || instruction->flow == FLOW_BRANCH;
}

/* For a jump or a call: whether it goes through a register or a table, so that the file names no target. */
static inline bool is_computed_transfer(const struct instruction *instruction)
{
    return !instruction->target && !instruction->slot;
}

/* Whether `sp_change` says all that the instruction does to the stack pointer. */
static inline bool has_known_sp_change(const struct instruction *instruction)
{
    return !instruction->is_sp_lost && !instruction->is_sp_from_fp;
}

/* For a jump or a branch: the condition, as a site has it, under which it is taken. */
static inline uint8_t condition_of_jump(const struct instruction *jump)
{
    return jump->flow == FLOW_JUMP ? HW_ALWAYS : jump->condition;
}

/* Both processors number their conditions in pairs of opposites. */
static inline uint8_t opposite_condition(uint8_t condition)
{
    return condition ^ 1;
}

/* Whether any jump or branch in `code` leads to the address. */
bool is_jump_target(const instruction_vec *code, uint64_t address);

/* Appends the function's instructions in the order of their addresses. Returns false if it stopped early. */
bool function_decode(const struct binary *binary, struct function function, instruction_vec *out);
/* All that can run before the function returns, apart from its callees. Its own instructions come first. Then
 * come, in no order, its cold parts, its rseq abort handlers, and the functions of this file that it jumps
 * to.
 */
instruction_vec function_reach(struct binary *binary, struct function function);
/* Whether any of that is in a restartable sequence. Call binary_read_rseq() first. */
bool function_has_rseq(struct binary *binary, struct function function);
/* Whether any of that calls `target` or jumps to it. */
bool function_calls(struct binary *binary, struct function function, uint64_t target);
/* An estimate of the cold part from the branches that lead there, for a file that has no symbol for it. Its
 * size is 0 if there is none. */
struct function function_cold_part(const struct binary *binary, struct function function);

/* Given the return address of a call to __cxa_guard_acquire, those of the calls that run the initializer. */
u64_vec guarded_calls(struct binary *binary, uint64_t after_acquire);
