/* Patterns in x86-64 code that can be matched without a decoder: calls, spin loops and the like. code.h says
 * what each function promises. */
#include <string.h>

#include "arch/code.h"
#include "arch/x86_64.h"
#include "arch/x86_64_encoding.h"

#define OPCODE_STORE_CONSTANT 0xc7
#define OPCODE_BREAKPOINT 0xcc
#define OPCODE_INDIRECT 0xff /* ModRM's `reg` chooses the operation */
#define INDIRECT_CALL 2
#define MODRM_CALL_THROUGH_SLOT 0x15 /* call *distance(%rip) */
#define CALL_THROUGH_SLOT_SIZE 6

/* Tests all eight bytes at once. Inverting turns 0xff into 0, and subtracting 1 from each byte then sets a
 * top bit that was clear only if some byte was 0. */
static bool has_byte_0xff(const uint8_t bytes[CODE_CONTEXT_SIZE])
{
    const uint64_t lowest_bits = 0x0101010101010101ULL;
    const uint64_t top_bits = 0x8080808080808080ULL;
    uint64_t word;
    memcpy(&word, bytes, sizeof(word));
    return (~word - lowest_bits) & word & top_bits;
}

bool x86_64_ends_with_call(const uint8_t before[CODE_CONTEXT_SIZE])
{
    /* The opcode and ModRM, with or without SIB, and a displacement of 0, 1 or 4 bytes. */
    static const uint8_t indirect_call_sizes[] = {2, 3, 4, 6, 7};
    const uint8_t *end = before + CODE_CONTEXT_SIZE;
    if (end[-DIRECT_TRANSFER_SIZE] == OPCODE_CALL)
        return true;
    /* Whole areas of code are searched, and few of their words have the opcode of an indirect call. */
    if (!has_byte_0xff(before))
        return false;
    for (size_t i = 0; i < COUNT_OF(indirect_call_sizes); i++) {
        const uint8_t *call = end - indirect_call_sizes[i];
        if (call[0] == OPCODE_INDIRECT && modrm_reg(call[1]) == INDIRECT_CALL)
            return true;
    }
    return false;
}

/* Returns the address that an instruction refers to by its last four bytes. It ends at `end` in our memory,
 * and at `end_address` in the target's. */
static uint64_t relative_target(const uint8_t *end, uint64_t end_address)
{
    int32_t distance;
    memcpy(&distance, end - sizeof(distance), sizeof(distance));
    return end_address + (uint64_t)(int64_t)distance;
}

void x86_64_call_before(const uint8_t before[CODE_CONTEXT_SIZE], uint64_t return_address, uint64_t *target,
                        uint64_t *slot)
{
    const uint8_t *end = before + CODE_CONTEXT_SIZE;
    const uint8_t *indirect = end - CALL_THROUGH_SLOT_SIZE;
    *target = 0;
    *slot = 0;
    if (end[-DIRECT_TRANSFER_SIZE] == OPCODE_CALL)
        *target = relative_target(end, return_address);
    else if (indirect[0] == OPCODE_INDIRECT && indirect[1] == MODRM_CALL_THROUGH_SLOT)
        *slot = relative_target(end, return_address);
}

void x86_64_find_transfers(const uint8_t *bytes, size_t size, uint64_t address, uint64_t target,
                           bool with_jumps, u64_vec *found)
{
    /* The two opcodes differ in one bit, so one test for each byte of a large library finds both. */
    const uint8_t ignored_bit = with_jumps ? OPCODE_CALL ^ OPCODE_JUMP : 0;
    for (size_t end = DIRECT_TRANSFER_SIZE; end <= size; end++) {
        uint8_t opcode = bytes[end - DIRECT_TRANSFER_SIZE] & ~ignored_bit;
        if (opcode == OPCODE_CALL && relative_target(bytes + end, address + end) == target)
            vec_push(found, address + end);
    }
}

int64_t code_last_store(const uint8_t *bytes, size_t size, uint8_t displacement)
{
    /* movl $constant, displacement(%base) */
    struct __attribute__((packed)) {
        uint8_t opcode, modrm, displacement;
        uint32_t constant;
    } store;
    if (processor != &x86_64_processor)
        return -1;
    for (size_t end = size; end >= sizeof(store); end--) {
        memcpy(&store, bytes + end - sizeof(store), sizeof(store));
        bool stores_constant = store.opcode == OPCODE_STORE_CONSTANT && modrm_reg(store.modrm) == 0;
        bool is_at_place = modrm_mod(store.modrm) == MOD_DISPLACEMENT_8 && store.displacement == displacement;
        if (stores_constant && is_at_place)
            return store.constant;
    }
    return -1;
}

bool x86_64_is_signal_return(const uint8_t *bytes, size_t size)
{
    static const uint8_t sigreturn[] = {
        0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, /* mov $SYS_rt_sigreturn, %rax */
        0x0f, 0x05,                      /* syscall */
    };
    return size >= sizeof(sigreturn) && !memcmp(bytes, sigreturn, sizeof(sigreturn));
}

/* OpenBLAS waits in a short loop that starts with eight NOPs. Padding has such runs too, but no branch leads
 * back to it. */
static bool has_loop_over_nops(const uint8_t *bytes, size_t size)
{
    static const uint8_t nops[] = {OPCODE_NOP, OPCODE_NOP, OPCODE_NOP, OPCODE_NOP,
                                   OPCODE_NOP, OPCODE_NOP, OPCODE_NOP, OPCODE_NOP};
    const int longest_loop = 32;
    for (size_t end = SHORT_BRANCH_SIZE; end <= size; end++) {
        const uint8_t *branch = bytes + end - SHORT_BRANCH_SIZE;
        if (!is_short_branch_opcode(branch[0]))
            continue;
        int loop_size = -(int8_t)branch[1];
        if (loop_size <= (int)sizeof(nops) || loop_size > longest_loop)
            continue;
        if ((size_t)loop_size <= end && !memcmp(bytes + end - loop_size, nops, sizeof(nops)))
            return true;
    }
    return false;
}

bool x86_64_has_spin_hint(const uint8_t *bytes, size_t size)
{
    static const uint8_t pause_instruction[] = {0xf3, 0x90};
    return memmem(bytes, size, pause_instruction, sizeof(pause_instruction)) ||
           has_loop_over_nops(bytes, size);
}

bool x86_64_is_breakpoint(uint32_t first_bytes)
{
    return (uint8_t)first_bytes == OPCODE_BREAKPOINT;
}
