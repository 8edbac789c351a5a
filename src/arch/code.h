/* Patterns in machine code that can be matched without a decoder. That is fast, and works backwards from a
 * return address too. But on x86-64 it cannot tell where an instruction starts, so a match may be chance.
 *
 * The caller has read the bytes and owns them. A parameter `before` is the code that ends at some address. */
#pragma once

#include "arch/registers.h"
#include "base/memory.h"

/* Whether the code ends with a call, so that the address after it may be a return address. */
static inline bool code_ends_with_call(const uint8_t before[CODE_CONTEXT_SIZE])
{
    return processor->ends_with_call(before);
}

/* Finds where the call before a return address went. A direct call sets `target`, and one through the GOT
 * sets `slot` to the address of its entry there. Whichever does not apply is set to 0. */
static inline void code_call_before(const uint8_t before[CODE_CONTEXT_SIZE], uint64_t return_address,
                                    uint64_t *target, uint64_t *slot)
{
    processor->call_before(before, return_address, target, slot);
}

/* Searches the code, which lies at `address`, for direct calls to `target`, and `with_jumps` for direct jumps
 * too. Appends the address that follows each to `found`. */
static inline void code_find_transfers(const uint8_t *bytes, size_t size, uint64_t address, uint64_t target,
                                       bool with_jumps, u64_vec *found)
{
    processor->find_transfers(bytes, size, address, target, with_jumps, found);
}

/* Whether the code starts with the call of rt_sigreturn that a signal handler returns to. */
static inline bool code_is_signal_return(const uint8_t *bytes, size_t size)
{
    return processor->is_signal_return(bytes, size);
}

/* Whether the code has an instruction that marks a busy wait, such as `pause` or `yield`. */
static inline bool code_has_spin_hint(const uint8_t *bytes, size_t size)
{
    return processor->has_spin_hint(bytes, size);
}

/* Whether an instruction is the breakpoint of a debugger or of a uprobe, given its first four bytes. */
static inline bool code_is_breakpoint(uint32_t first_bytes)
{
    return processor->is_breakpoint(first_bytes);
}

/* Finds the last instruction that stores a 32-bit constant at `displacement` from any register, and returns
 * that constant. Returns -1 if there is none, and always on arm64, which has no such instruction. */
int64_t code_last_store(const uint8_t *bytes, size_t size, uint8_t displacement);

/* The rest is for x86-64's watchpoints, which trap after the instruction. */

/* Whether the bytes end with a store of AVX-512, which instruction_decode() may not know. */
bool code_ends_with_wide_store(const uint8_t *bytes, size_t size);

/* If the bytes end with a load or a comparison of AVX-512 whose address is one register, with no index or
 * displacement: that register. Otherwise HW_NO_REGISTER. */
uint8_t code_base_of_wide_load(const uint8_t *bytes, size_t size);

enum store_verdict {
    STORE_WROTE,
    STORE_LEFT_ALONE, /* its mask leaves the byte out */
    STORE_UNKNOWN,    /* it has a mask whose value we cannot see */
};

#define STORE_CONTEXT_SIZE 24
/* Says whether the instruction that tripped the watchpoint on the address `byte` really wrote there. Some
 * processors trip it for bytes that a masked vector store leaves alone. `before` ends with that instruction,
 * and the registers are those after it. */
enum store_verdict code_judge_store(const uint8_t before[STORE_CONTEXT_SIZE],
                                    const __u64 registers[HW_REGISTERS], uint64_t byte);
