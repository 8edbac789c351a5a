/* The parts of x86-64's instruction format that src/arch reads without a decoder.
 *
 *     prefixes | opcode | ModRM | SIB | displacement | immediate
 *
 * The ModRM byte has three fields: `mod` in bits 7 and 6, `reg` in bits 5 to 3, and `rm` in bits 2 to 0.
 * `reg` names a register, or for some opcodes the operation. `mod` and `rm` give the other operand, which is
 * a register or an address. An address with an index needs the SIB byte, whose low three bits name
 * the base. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define OPCODE_TWO_BYTES 0x0f /* the next byte belongs to the opcode too */
#define OPCODE_NOP 0x90
#define OPCODE_CALL 0xe8
#define OPCODE_JUMP 0xe9
#define OPCODE_SHORT_JUMP 0xeb

/* A direct call or jump: its opcode, and four bytes for the distance from its end. */
#define DIRECT_TRANSFER_SIZE 5
/* A conditional branch with one byte for the distance. */
#define SHORT_BRANCH_SIZE 2

enum modrm_mod {
    MOD_NO_DISPLACEMENT,
    MOD_DISPLACEMENT_8,
    MOD_DISPLACEMENT_32,
    MOD_REGISTER,
};

/* Two values of `rm` name no base register. */
#define RM_SIB_FOLLOWS 4
#define RM_NO_BASE 5 /* only with MOD_NO_DISPLACEMENT; four bytes of displacement follow after all */

static inline enum modrm_mod modrm_mod(uint8_t modrm)
{
    return modrm >> 6;
}

static inline unsigned modrm_reg(uint8_t modrm)
{
    return (modrm >> 3) & 7;
}

static inline unsigned modrm_rm(uint8_t modrm)
{
    return modrm & 7;
}

/* The low four bits of such an opcode are its condition. */
static inline bool is_short_branch_opcode(uint8_t opcode)
{
    return (opcode & 0xf0) == 0x70;
}
