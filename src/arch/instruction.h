/* Instructions, reduced to what probe placement and unwinding ask of them.
 * */
#pragma once

#include "arch/registers.h"
#include "base/memory.h"

/* On arm64 the stub of an imported function counts as one. */
#define MAX_INSTRUCTION_SIZE 20
#define NO_CONDITION 0xff

enum flow {
    FLOW_NEXT,
    FLOW_JUMP,
    FLOW_BRANCH,
    FLOW_CALL,
    FLOW_RETURN,
    FLOW_TRAP,
};

/* What an instruction does with pointers. */
struct pointer_use {
    register_set written;
    int64_t displacement;
    uint8_t base, index,
        scale;      /* of its memory operand; or the base is a register that it copies or jumps to */
    uint8_t width;  /* of that operand; 0 if it touches no memory */
    uint8_t result; /* the register that gets base + displacement or, with a width, the word there */
    uint8_t writes_memory;
};

struct instruction {
    uint64_t address;
    uint64_t next;
    enum flow flow;
    uint64_t target;      /* 0 if indirect */
    uint64_t slot;        /* the fixed address that an indirect jump or call goes through */
    uint64_t points_at;   /* the fixed address that a lea takes */
    register_set written; /* a bit for each register */
    bool is_emulated;     /* a probe here takes one trap, not two */
    bool writes_memory;
    bool is_padding;
    bool is_plain_nop; /* without a prefix that the kernel refuses to probe */
    bool is_syscall;
    bool is_refused; /* the kernel cannot probe it */
    bool is_taken_if_zero;
    uint8_t
        condition; /* of a branch that a probe can evaluate: the processor's own number; or NO_CONDITION */
    uint8_t copy_from, copy_to; /* of a whole register to another */
    uint8_t popped[2];          /* registers that it loads from the stack, side by side */
    int32_t popped_at;          /* from the stack pointer before sp_change */
    uint8_t cleared;
    uint8_t swapped_at; /* the register that points at the word of a compare-and-swap */
    int32_t sp_change;
    bool is_sp_from_fp; /* the stack pointer becomes the frame pointer plus sp_change */
    bool is_sp_lost;
    struct pointer_use pointers;
};

static inline bool instruction_decode(const uint8_t *bytes, size_t size, uint64_t address,
                                      struct instruction *out)
{
    *out = (struct instruction){.address = address,
                                .condition = NO_CONDITION,
                                .copy_from = HW_NO_REGISTER,
                                .copy_to = HW_NO_REGISTER,
                                .popped = {HW_NO_REGISTER, HW_NO_REGISTER},
                                .cleared = HW_NO_REGISTER,
                                .swapped_at = HW_NO_REGISTER};
    return processor->decode(bytes, size, out);
}
