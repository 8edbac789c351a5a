/* Decodes one machine instruction into a form that is the same for both processors. It has only what we need
 * to place probes, to unwind code that has no tables, and to follow a bad pointer back from a crash.
 *
 * A field that names a register has HW_NO_REGISTER where it does not apply, and an address is then 0. */
#pragma once

#include "arch/registers.h"
#include "base/memory.h"

/* In bytes. On arm64 a whole stub in the PLT counts as one instruction. */
#define MAX_INSTRUCTION_SIZE 20
#define NO_CONDITION 0xff

/* Where execution goes after an instruction. */
enum flow {
    FLOW_NEXT,   /* on to the one that follows */
    FLOW_JUMP,   /* always elsewhere */
    FLOW_BRANCH, /* elsewhere or on, by a condition */
    FLOW_CALL,
    FLOW_RETURN,
    FLOW_TRAP, /* nowhere: it raises a signal */
};

/* The address that an instruction computes or touches, which is base + index * scale + displacement.
 *
 * If the base is the instruction pointer, `displacement` is already the whole address. For an instruction
 * that copies a register or jumps to one, the base is that register. */
struct pointer_use {
    register_set written; /* as in struct instruction */
    int64_t displacement;
    uint8_t base, index;
    uint8_t scale;
    uint8_t width;         /* how many bytes it touches at the address; 0 if it only computes that */
    uint8_t result;        /* the register that gets the address or, if there is a width, the word there */
    uint8_t writes_memory; /* as in struct instruction */
};

struct instruction {
    uint64_t address;
    uint64_t next; /* the address that follows it */
    enum flow flow;
    uint64_t target;      /* of a direct jump, branch or call */
    uint64_t slot;        /* the fixed address from which an indirect jump or call reads its target */
    uint64_t points_at;   /* the fixed address that a lea, adr or adrp computes */
    register_set written; /* the registers that it may change */
    bool is_emulated;     /* the kernel need not single-step it, so a probe here takes one trap, not two */
    bool writes_memory;
    bool is_padding;   /* a NOP, or a mark for indirect branches (endbr64, bti) */
    bool is_plain_nop; /* a NOP without a prefix that the kernel refuses to probe */
    bool is_syscall;
    bool is_refused; /* the kernel cannot put a probe here */

    /* For a branch. */
    bool is_taken_if_zero; /* or if equal */
    uint8_t condition;     /* the processor's own number, if a probe can evaluate it; else NO_CONDITION */

    /* Effects that can be followed. Each of these but `popped_at` names a register. */
    uint8_t copy_from, copy_to; /* it copies all 64 bits of one to the other */
    uint8_t popped[2];          /* it loads these from adjacent words of the stack */
    int32_t popped_at;          /* the first word's offset from the stack pointer, before `sp_change` */
    uint8_t cleared;            /* it sets this to zero */
    uint8_t swapped_at;         /* it does a compare-and-swap on the word that this points at */

    /* The effect on the stack pointer, other than that of a call or a return. */
    int32_t sp_change;
    bool is_sp_from_fp; /* it becomes the frame pointer plus `sp_change` */
    bool is_sp_lost;    /* it gets a value that cannot be followed */

    struct pointer_use pointers;
};

/* Decodes the instruction at the start of `bytes`, which lies at `address` in the target. Returns false if it
 * is cut short or unknown. Only one thread may use this. */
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
