/* What the files on arm64 share: the numbers of the registers, and ways to take an instruction apart.
 *
 * Every instruction is one little-endian word of 32 bits. A *field* is a run of its bits, and has the name
 * that Arm's reference manual gives it. An *encoding* is the set of instructions that agree in some bits.
 *
 * Only src/arch includes this. Other code goes through processor.h. */
#pragma once

#include <string.h>

#include "arch/processor.h"

/* Indices in struct pt_regs, where x0 to x28 come first and have their own numbers. */
enum {
    ARM64_X0 = 0,
    ARM64_X8 = 8, /* holds the number of a system call */
    ARM64_X19 = 19,
    ARM64_FP = 29,
    ARM64_LINK,
    ARM64_SP,
    ARM64_PC,
    ARM64_STATE,
    ARM64_ORIGINAL_X0,
    ARM64_SYSCALL,
};

#define ARM64_INSTRUCTION_SIZE 4
#define ARM64_SVC 0xd4000001 /* svc #0, the system call */

struct arm64_field {
    uint8_t lowest_bit, width;
};

struct arm64_encoding {
    uint32_t mask, value;
};

/* The field from bit `high` down to bit `low`, which the manual writes as <high:low>. */
#define ARM64_BITS(high, low) ((struct arm64_field){(low), (high) - (low) + 1})
#define ARM64_BIT(number) ARM64_BITS(number, number)
/* The instructions whose bits under `mask` are those of `value`. */
#define ARM64_ENCODING(mask, value) ((struct arm64_encoding){(mask), (value)})

#define ARM64_B ARM64_ENCODING(0xfc000000, 0x14000000)
#define ARM64_BL ARM64_ENCODING(0xfc000000, 0x94000000)

/* Returns the instruction at `bytes`, which need not be aligned. */
static inline uint32_t arm64_word(const uint8_t *bytes)
{
    uint32_t word;
    memcpy(&word, bytes, sizeof(word));
    return word;
}

static inline bool arm64_matches(uint32_t word, struct arm64_encoding encoding)
{
    return (word & encoding.mask) == encoding.value;
}

static inline uint32_t arm64_get(uint32_t word, struct arm64_field field)
{
    return (word >> field.lowest_bit) & ((1U << field.width) - 1);
}

/* Reads the field as a number in two's complement. */
static inline int64_t arm64_get_signed(uint32_t word, struct arm64_field field)
{
    int64_t sign_bit = (int64_t)1 << (field.width - 1);
    return (arm64_get(word, field) ^ sign_bit) - sign_bit;
}

/* Returns where the instruction at `address` leads, given the field with its distance in instructions. */
static inline uint64_t arm64_relative_target(uint32_t word, struct arm64_field distance, uint64_t address)
{
    return address + (uint64_t)arm64_get_signed(word, distance) * ARM64_INSTRUCTION_SIZE;
}

/* Returns where the `b` or `bl` at `address` leads. */
static inline uint64_t arm64_jump_target(uint32_t word, uint64_t address)
{
    return arm64_relative_target(word, ARM64_BITS(25, 0), address);
}

/* The processor's `decode`: see instruction_decode(). */
bool arm64_decode(const uint8_t *bytes, size_t size, struct instruction *out);
