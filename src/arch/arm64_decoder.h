/* What the two halves of the arm64 decoder share. arm64_load_store.c decodes the instructions that touch
 * memory, and arm64_instruction.c all others. Both add what they find to a `struct instruction`. */
#pragma once

#include "arch/arm64.h"
#include "arch/instruction.h"

/* The fields that name registers. */
#define RD ARM64_BITS(4, 0)   /* the destination */
#define RN ARM64_BITS(9, 5)   /* the first source, or the base of an address */
#define RM ARM64_BITS(20, 16) /* the second source, or the index of an address */

/* In such a field this is the zero register or the stack pointer, depending on the instruction. */
#define ZERO_OR_SP 31
_Static_assert(ZERO_OR_SP == ARM64_SP, "a field that allows the stack pointer gives its index in pt_regs");

static inline uint8_t register_in(uint32_t word, struct arm64_field field)
{
    return (uint8_t)arm64_get(word, field);
}

/* For a field in which 31 is the zero register. That holds nothing, so it counts as no register. */
static inline uint8_t unless_zero_register(uint8_t number)
{
    return number == ZERO_OR_SP ? HW_NO_REGISTER : number;
}

/* Notes a write through a field in which 31 is the zero register. */
static inline void note_write(struct instruction *out, uint8_t number)
{
    if (number != ZERO_OR_SP)
        out->written |= REGISTER_BIT(number);
}

/* Notes a write of an unknown value through a field in which 31 is the stack pointer. */
static inline void note_write_allowing_sp(struct instruction *out, uint8_t number)
{
    out->written |= REGISTER_BIT(number);
    if (number == ARM64_SP)
        out->is_sp_lost = true;
}

/* `word` must be in the manual's group "Loads and Stores". */
void arm64_decode_load_store(uint32_t word, struct instruction *out);
