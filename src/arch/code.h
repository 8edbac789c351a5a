/* Patterns in machine code that can be matched without a decoder. */
#pragma once

#include "arch/registers.h"
#include "base/memory.h"

#define DIRECT_CALL_SIZE 5

/* `before` is the 8 bytes before a return address. */
bool code_ends_with_call(const uint8_t before[8]);
/* The target of a direct call, or the slot of one through the GOT; otherwise both are 0. */
void code_call_before(const uint8_t before[8], uint64_t return_address, uint64_t *target, uint64_t *slot);
/* Appends the return addresses of what look like direct calls to `target`. */
void code_find_calls(const uint8_t *bytes, size_t size, uint64_t address, uint64_t target, u64_vec *found);
/* The same for calls and jumps alike. */
void code_find_transfers(const uint8_t *bytes, size_t size, uint64_t address, uint64_t target,
                         u64_vec *found);
/* The constant that the bytes last store at `displacement` from a register, or -1. */
int64_t code_last_store(const uint8_t *bytes, size_t size, uint8_t displacement);
bool code_is_signal_return(const uint8_t *bytes, size_t size);
bool code_has_spin_hint(const uint8_t *bytes, size_t size);
bool code_is_breakpoint(uint8_t byte);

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
