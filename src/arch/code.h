/* Patterns in machine code that can be matched without a decoder. */
#pragma once

#include "arch/registers.h"
#include "base/memory.h"

/* `before` ends at a return address. */
static inline bool code_ends_with_call(const uint8_t before[CODE_CONTEXT_SIZE])
{
    return processor->ends_with_call(before);
}

/* The target of a direct call, or the slot of one through the GOT; otherwise both are 0. */
static inline void code_call_before(const uint8_t before[CODE_CONTEXT_SIZE], uint64_t return_address,
                                    uint64_t *target, uint64_t *slot)
{
    processor->call_before(before, return_address, target, slot);
}

/* Appends the addresses behind what look like direct calls to `target`, and perhaps jumps. */
static inline void code_find_transfers(const uint8_t *bytes, size_t size, uint64_t address, uint64_t target,
                                       bool with_jumps, u64_vec *found)
{
    processor->find_transfers(bytes, size, address, target, with_jumps, found);
}

static inline bool code_is_signal_return(const uint8_t *bytes, size_t size)
{
    return processor->is_signal_return(bytes, size);
}

static inline bool code_has_spin_hint(const uint8_t *bytes, size_t size)
{
    return processor->has_spin_hint(bytes, size);
}

static inline bool code_is_breakpoint(uint32_t first_bytes)
{
    return processor->is_breakpoint(first_bytes);
}

/* The constant that the bytes last store at `displacement` from a register, or -1. Only x86-64 shows it. */
int64_t code_last_store(const uint8_t *bytes, size_t size, uint8_t displacement);

/* The rest is for x86-64's watchpoints, which trap behind the instruction. */

/* Whether the bytes end with a vector store that the decoder may not know. */
bool code_ends_with_wide_store(const uint8_t *bytes, size_t size);

enum store_verdict {
    STORE_WROTE,
    STORE_LEFT_ALONE,
    STORE_UNKNOWN, /* under a mask that cannot be seen */
};

#define STORE_CONTEXT_SIZE 24
/* Some processors trip a watchpoint for bytes that a masked store leaves alone. `before` ends with the
 * instruction that tripped the one on `byte`. */
enum store_verdict code_judge_store(const uint8_t before[STORE_CONTEXT_SIZE],
                                    const __u64 registers[HW_REGISTERS], uint64_t byte);
