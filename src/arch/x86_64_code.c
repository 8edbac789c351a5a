/* Patterns in x86-64 code that can be matched without a decoder. */
#include <string.h>

#include "arch/code.h"
#include "arch/x86_64.h"

#define OPCODE_CALL 0xe8

bool x86_64_ends_with_call(const uint8_t before[8])
{
    if (before[3] == OPCODE_CALL)
        return true;
    uint64_t bytes;
    memcpy(&bytes, before, sizeof(bytes));
    /* Whole areas of code are searched, and few of their words have a byte of 0xff. */
    if (!((~bytes - 0x0101010101010101ULL) & bytes & 0x8080808080808080ULL))
        return false;
    /* ff /2, in the lengths that its addressing modes give. */
    for (size_t length = 2; length <= 7; length++)
        if (length != 5 && before[8 - length] == 0xff && (before[9 - length] & 0x38) == 0x10)
            return true;
    return false;
}

static uint64_t relative_target(const uint8_t *displacement, uint64_t next)
{
    int32_t value;
    memcpy(&value, displacement, sizeof(value));
    return next + (uint64_t)(int64_t)value;
}

void x86_64_call_before(const uint8_t before[8], uint64_t return_address, uint64_t *target, uint64_t *slot)
{
    *target = before[3] == OPCODE_CALL ? relative_target(before + 4, return_address) : 0;
    *slot = before[2] == 0xff && before[3] == 0x15 ? relative_target(before + 4, return_address) : 0;
}

void x86_64_find_transfers(const uint8_t *bytes, size_t size, uint64_t address, uint64_t target,
                           bool with_jumps, u64_vec *found)
{
    for (size_t at = 0; at + 5 <= size; at++)
        if ((bytes[at] & ~(int)with_jumps) == OPCODE_CALL &&
            relative_target(bytes + at + 1, address + at + 5) == target)
            vec_push(found, address + at + 5);
}

int64_t code_last_store(const uint8_t *bytes, size_t size, uint8_t displacement)
{
    for (size_t end = size; end >= 7 && processor == &x86_64_processor; end--) {
        const uint8_t *store = bytes + end - 7;
        uint32_t value;
        memcpy(&value, store + 3, sizeof(value));
        if (store[0] == 0xc7 && (store[1] & 0xf8) == 0x40 && store[2] == displacement)
            return value;
    }
    return -1;
}

bool x86_64_is_signal_return(const uint8_t *bytes, size_t size)
{
    static const uint8_t sigreturn[] = {0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05};
    return size >= sizeof(sigreturn) && !memcmp(bytes, sigreturn, sizeof(sigreturn));
}

/* OpenBLAS waits in a short loop that starts with eight NOPs. Padding is never jumped back to. */
static bool has_loop_over_nops(const uint8_t *bytes, size_t size)
{
    static const uint8_t nops[] = {0x90, 0x90, 0x90, 0x90, 0x90, 0x90, 0x90, 0x90};
    for (size_t end = 2; end <= size; end++) {
        size_t back = 256U - bytes[end - 1];
        if ((bytes[end - 2] & 0xf0) == 0x70 && back > sizeof(nops) && back <= MIN(end, 4 * sizeof(nops)) &&
            !memcmp(bytes + end - back, nops, sizeof(nops)))
            return true;
    }
    return false;
}

bool x86_64_has_spin_hint(const uint8_t *bytes, size_t size)
{
    return memmem(bytes, size, "\xf3\x90", 2) || has_loop_over_nops(bytes, size);
}

bool x86_64_is_breakpoint(uint32_t first_bytes)
{
    return (uint8_t)first_bytes == 0xcc;
}

static const uint8_t encoding_order[] = {HW_RAX, HW_RCX, HW_RDX, HW_RBX, HW_RSP, HW_RBP, HW_RSI, HW_RDI,
                                         HW_R8,  HW_R9,  HW_R10, HW_R11, HW_R12, HW_R13, HW_R14, HW_R15};

/* Whether a memory operand starts at `operand` and fills the bytes up to `end`. */
static bool is_memory_operand(const uint8_t *operand, const uint8_t *end)
{
    unsigned mode = operand[0] >> 6, has_index = (operand[0] & 7) == 4;
    if (mode == 3 || operand + has_index >= end)
        return false;
    unsigned displacement = mode == 1 ? 1 : mode == 2 || (operand[has_index] & 7) == 5 ? 4 : 0;
    return operand + 1 + has_index + displacement == end;
}

/* libc's form: `kmov` from a general register, which still has the mask, then `vmovdqu8` to a plain base. */
static enum store_verdict judge_by_mask(const uint8_t *store, const __u64 registers[HW_REGISTERS],
                                        uint64_t byte)
{
    bool is_short_move = store[-4] == 0xc5, is_long_move = store[-5] == 0xc4;
    bool moves_mask =
        (is_short_move || is_long_move) && store[-2] == 0x92 && store[-1] >> 3 == (0x18 | (store[3] & 7));
    bool stores_bytes =
        store[4] == 0x7f && (store[2] & 0x83) == 3 && store[5] >> 6 == 0 && (store[5] & 6) != 4;
    if (!moves_mask || !stores_bytes)
        return STORE_UNKNOWN;
    uint64_t mask =
        registers[encoding_order[(store[-1] & 7) | (!is_short_move && !(store[-4] & 0x20) ? 8 : 0)]];
    uint64_t index = byte - registers[encoding_order[(store[5] & 7) | (store[1] & 0x20 ? 0 : 8)]];
    return index < 64 && mask >> index & 1 ? STORE_WROTE : STORE_LEFT_ALONE;
}

/* Capstone 4 cannot decode most of AVX-512, and nothing decodes backwards. */
enum store_verdict code_judge_store(const uint8_t before[STORE_CONTEXT_SIZE],
                                    const __u64 registers[HW_REGISTERS], uint64_t byte)
{
    const uint8_t *end = before + STORE_CONTEXT_SIZE;
    for (const uint8_t *start = end - 11; start <= end - 5; start++) {
        if (start[0] == 0x62 && start + 6 <= end && start[3] & 7 && is_memory_operand(start + 5, end))
            return judge_by_mask(start, registers, byte);
        /* vmaskmovps, vmaskmovpd and vpmaskmov */
        if (start[0] == 0xc4 && (start[1] & 0x1f) == 2 &&
            (start[3] == 0x2e || start[3] == 0x2f || start[3] == 0x8e) && is_memory_operand(start + 4, end))
            return STORE_UNKNOWN;
    }
    bool is_maskmovdqu =
        end[-2] == 0xf7 && end[-1] >> 6 == 3 && (end[-3] == 0x0f || end[-4] == 0xc5 || end[-5] == 0xc4);
    return is_maskmovdqu ? STORE_UNKNOWN : STORE_WROTE;
}

bool code_ends_with_wide_store(const uint8_t *bytes, size_t size)
{
    const uint8_t *end = bytes + size;
    for (const uint8_t *start = end - MIN(size, 11); start + 6 <= end; start++)
        if (start[0] == 0x62 &&
            (start[4] == 0x7f || start[4] == 0x11 || start[4] == 0x29 || start[4] == 0xe7) &&
            is_memory_operand(start + 5, end))
            return true;
    return false;
}
