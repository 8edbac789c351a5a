/* What the files on x86-64 share: the numbers of the registers, and the hooks that x86_64.c puts into its
 * `struct processor`. Only src/arch and its tests include this. Other code goes through processor.h. */
#pragma once

#include "arch/processor.h"

/* Indices in struct pt_regs. */
enum {
    HW_R15,
    HW_R14,
    HW_R13,
    HW_R12,
    HW_RBP,
    HW_RBX,
    HW_R11,
    HW_R10,
    HW_R9,
    HW_R8,
    HW_RAX,
    HW_RCX,
    HW_RDX,
    HW_RSI,
    HW_RDI,
    HW_ORIGINAL_RAX,
    HW_RIP,
    HW_CS,
    HW_FLAGS,
    HW_RSP,
};

/* instruction.h and code.h say what these promise. */
bool x86_64_decode(const uint8_t *bytes, size_t size, struct instruction *out);
bool x86_64_ends_with_call(const uint8_t before[CODE_CONTEXT_SIZE]);
void x86_64_call_before(const uint8_t before[CODE_CONTEXT_SIZE], uint64_t return_address, uint64_t *target,
                        uint64_t *slot);
void x86_64_find_transfers(const uint8_t *bytes, size_t size, uint64_t address, uint64_t target,
                           bool with_jumps, u64_vec *found);
bool x86_64_is_signal_return(const uint8_t *bytes, size_t size);
bool x86_64_has_spin_hint(const uint8_t *bytes, size_t size);
bool x86_64_is_breakpoint(uint32_t first_bytes);
