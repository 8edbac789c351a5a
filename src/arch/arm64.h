/* What the files on arm64 share. */
#pragma once

#include <string.h>

#include "arch/processor.h"

/* As in struct pt_regs, behind x0 to x28. */
enum {
    ARM64_FP = 29,
    ARM64_LINK,
    ARM64_SP,
    ARM64_PC,
    ARM64_STATE,
    ARM64_ORIGINAL_X0,
    ARM64_SYSCALL,
};

#define ARM64_SVC 0xd4000001
#define ARM64_BL 0x94000000
#define ARM64_B 0x14000000
#define ARM64_OPCODE_MASK 0xfc000000

static inline uint32_t arm64_word(const uint8_t *bytes)
{
    uint32_t word;
    memcpy(&word, bytes, sizeof(word));
    return word;
}

static inline int64_t arm64_signed_field(uint32_t word, unsigned lowest, unsigned bits)
{
    return (int64_t)((uint64_t)word << (64 - lowest - bits)) >> (64 - bits);
}

/* Of b or bl. */
static inline uint64_t arm64_jump_target(uint32_t word, uint64_t address)
{
    return address + (uint64_t)arm64_signed_field(word, 0, 26) * 4;
}

bool arm64_decode(const uint8_t *bytes, size_t size, struct instruction *out);
