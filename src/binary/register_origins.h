/* Following copies between registers along a straight run of instructions. A register's origin is the
 * register that had its value at the start of the run. After `mov %rdi, %rbx; xor %edi, %edi`, the origin of
 * rbx is rdi, and rdi has none. */
#pragma once

#include "arch/instruction.h"

struct register_origins {
    uint8_t of[HW_REGISTERS]; /* HW_NO_REGISTER for a value that was computed or loaded */
};

static inline struct register_origins origins_at_start(void)
{
    struct register_origins origins;
    for (uint8_t i = 0; i < HW_REGISTERS; i++)
        origins.of[i] = i;
    return origins;
}

/* Takes the run one instruction further. */
static inline void origins_step(struct register_origins *origins, const struct instruction *instruction)
{
    uint8_t copied = HW_NO_REGISTER;
    if (instruction->copy_from != HW_NO_REGISTER)
        copied = origins->of[instruction->copy_from];
    for (uint8_t i = 0; i < HW_REGISTERS; i++)
        if (instruction->written & REGISTER_BIT(i))
            origins->of[i] = i == instruction->copy_to ? copied : HW_NO_REGISTER;
}

static inline bool origins_is_unchanged(const struct register_origins *origins, uint8_t number)
{
    return origins->of[number] == number;
}

/* A register that now holds what `origin` held at the start, or HW_NO_REGISTER. */
static inline uint8_t origins_find_holder(const struct register_origins *origins, uint8_t origin)
{
    if (origins_is_unchanged(origins, origin))
        return origin;
    for (uint8_t i = 0; i < processor->general_registers; i++)
        if (origins->of[i] == origin)
            return i;
    return HW_NO_REGISTER;
}
