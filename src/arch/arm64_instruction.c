/* Debian 12's capstone stops at pointer authentication, the newer atomics and SVE, which servers' code is
 * full of. All that we ask can be read off the groups of the encoding. */
#include "arch/arm64.h"
#include "arch/instruction.h"

/* As a register's number it is the zero register or the stack pointer, by the instruction. */
#define ZERO_OR_SP 31
#define NOP 0xd503201f

static uint32_t field(uint32_t word, unsigned lowest, unsigned bits)
{
    return word >> lowest & ((1U << bits) - 1);
}

static uint8_t register_at(uint32_t word, unsigned lowest)
{
    return (uint8_t)field(word, lowest, 5);
}

static uint8_t unless_zero(uint8_t number)
{
    return number == ZERO_OR_SP ? HW_NO_REGISTER : number;
}

static void note_write(struct instruction *out, uint8_t number)
{
    out->written |= number == ZERO_OR_SP ? 0 : REGISTER_BIT(number);
}

static void note_write_or_sp(struct instruction *out, uint8_t number)
{
    out->written |= REGISTER_BIT(number);
    out->is_sp_lost |= number == ARM64_SP;
}

static uint64_t page_of_adrp(uint32_t word, uint64_t address)
{
    return (address & ~0xfffULL) +
           (((uint64_t)arm64_signed_field(word, 5, 19) * 4 + field(word, 29, 2)) << 12);
}

/* adrp x16; ldr x17, [x16, #n]; add x16, x16, #n; perhaps an authentication; br x17 */
static bool decode_stub(const uint8_t *bytes, size_t size, struct instruction *out)
{
    const uint32_t jump = 0xd61f0220;
    size_t length = size >= 16 && arm64_word(bytes + 12) == jump   ? 16
                    : size >= 20 && arm64_word(bytes + 16) == jump ? 20
                                                                   : 0;
    if (!length || (arm64_word(bytes) & 0x9f00001f) != 0x90000010 ||
        (arm64_word(bytes + 4) & 0xffc003ff) != 0xf9400211)
        return false;
    out->next = out->address + length;
    out->flow = FLOW_JUMP;
    out->slot = page_of_adrp(arm64_word(bytes), out->address) + 8ULL * field(arm64_word(bytes + 4), 10, 12);
    out->is_emulated = true;
    return true;
}

static void decode_addition(uint32_t word, struct instruction *out)
{
    uint8_t to = register_at(word, 0), from = register_at(word, 5);
    int32_t amount =
        (int32_t)(field(word, 10, 12) << 12 * field(word, 22, 1)) * (field(word, 30, 1) ? -1 : 1);
    bool sets_flags = field(word, 29, 1), is_wide = field(word, 31, 1);
    if (sets_flags || to != ARM64_SP) {
        note_write(out, to);
        if (is_wide && to != ZERO_OR_SP)
            out->pointers = (struct pointer_use){
                .displacement = amount, .base = from, .index = HW_NO_REGISTER, .result = to};
        return;
    }
    out->written = REGISTER_BIT(ARM64_SP);
    out->sp_change = amount;
    out->is_sp_from_fp = from == ARM64_FP;
    out->is_sp_lost = from != ARM64_FP && from != ARM64_SP;
}

static void decode_with_immediate(uint32_t word, struct instruction *out)
{
    enum {
        ADDITION = 2,
        LOGICAL = 4,
        SETS_FLAGS = 3
    };
    uint8_t to = register_at(word, 0);
    uint32_t group = field(word, 23, 3);
    if (group == ADDITION) {
        decode_addition(word, out);
    } else if (group == LOGICAL && field(word, 29, 2) != SETS_FLAGS) {
        note_write_or_sp(out, to);
        /* A pointer's low bits may hold flags. */
        if (field(word, 29, 3) == 4 && field(word, 22, 1) && field(word, 10, 6) >= 59 &&
            field(word, 16, 6) == field(word, 10, 6) + 1)
            out->pointers = (struct pointer_use){
                .base = unless_zero(register_at(word, 5)), .index = HW_NO_REGISTER, .result = to};
    } else {
        note_write(out, to);
    }
    if (group >= ADDITION)
        return;
    out->is_emulated = true;
    out->points_at = field(word, 31, 1)
                         ? page_of_adrp(word, out->address)
                         : out->address + (uint64_t)arm64_signed_field(word, 5, 19) * 4 + field(word, 29, 2);
    out->pointers = (struct pointer_use){
        .displacement = (int64_t)out->points_at, .base = ARM64_PC, .index = HW_NO_REGISTER, .result = to};
}

static void decode_with_registers(uint32_t word, struct instruction *out)
{
    uint8_t to = register_at(word, 0), first = register_at(word, 5), second = register_at(word, 16);
    bool is_extended_addition = (word & 0x3f200000) == 0x0b200000,
         is_conditional_compare = (word & 0x1fe00000) == 0x1a400000;
    if (is_extended_addition)
        note_write_or_sp(out, to);
    else if (!is_conditional_compare)
        note_write(out, to);
    if ((word & 0xffe0ffe0) == 0xaa0003e0 && to != ZERO_OR_SP && second != ZERO_OR_SP) {
        out->copy_to = out->pointers.result = to;
        out->copy_from = out->pointers.base = second;
    } else if ((word & 0xffe0e000) == 0x8b000000) {
        out->pointers = (struct pointer_use){.base = unless_zero(first),
                                             .index = unless_zero(second),
                                             .scale = (uint8_t)(1 << field(word, 10, 3)),
                                             .result = unless_zero(to)};
    }
}

static void decode_system(uint32_t word, struct instruction *out)
{
    bool is_hint = (word & 0xfffff01f) == 0xd503201f, is_landing_pad = (word & 0xffffff3f) == 0xd503241f;
    /* paciasp, autiasp and their kin, and xpaclri */
    bool changes_link = (word & 0xffffff1f) == 0xd503231f || word == 0xd50320ff;
    bool authenticates = (word & 0xfffffd9f) == 0xd503219f;
    out->is_padding = word == NOP || is_landing_pad;
    out->is_plain_nop = word == NOP;
    out->is_refused = is_hint ? authenticates || !(out->is_padding || changes_link) : !field(word, 21, 1);
    if (changes_link)
        note_write(out, ARM64_LINK);
    else if (field(word, 21, 1))
        note_write(out, register_at(word, 0));
}

/* br, blr and ret. The kernel simulates them, unless they authenticate. */
static void decode_indirect(uint32_t word, struct instruction *out)
{
    uint32_t kind = field(word, 21, 3);
    out->flow = kind == 0 ? FLOW_JUMP : kind == 1 ? FLOW_CALL : kind == 2 ? FLOW_RETURN : FLOW_TRAP;
    out->is_refused = field(word, 11, 1) || out->flow == FLOW_TRAP;
    out->pointers.base = unless_zero(register_at(word, 5));
}

static void decode_flow(uint32_t word, struct instruction *out)
{
    if ((word & 0x7c000000) == ARM64_B) {
        out->flow = field(word, 31, 1) ? FLOW_CALL : FLOW_JUMP;
        out->target = arm64_jump_target(word, out->address);
    } else if ((word & 0x7c000000) == 0x34000000 || (word & 0xff000000) == 0x54000000) {
        bool has_flags = field(word, 30, 1), tests_bit = field(word, 25, 1);
        out->flow = FLOW_BRANCH;
        out->target = out->address + (uint64_t)arm64_signed_field(word, 5, tests_bit ? 14 : 19) * 4;
        out->is_taken_if_zero = has_flags ? !field(word, 0, 4) : !field(word, 24, 1);
    } else if ((word & 0xfe000000) == 0xd6000000) {
        decode_indirect(word, out);
    } else if ((word & 0xffc00000) == 0xd5000000) {
        decode_system(word, out);
    } else {
        out->is_syscall = word == ARM64_SVC;
        out->flow = out->is_syscall ? FLOW_NEXT : FLOW_TRAP;
        out->written = REGISTER_BIT(0);
        out->is_refused = true;
    }
    /* A call is left out: simulating it bypasses a guarded control stack. */
    out->is_emulated = out->flow != FLOW_NEXT && out->flow != FLOW_CALL && !out->is_refused;
}

struct transfer {
    int64_t offset;
    uint8_t width, second;
    bool loads, writes_back, is_after; /* the last: the offset is added only afterwards */
};

static struct transfer decode_pair(uint32_t word)
{
    unsigned each = field(word, 26, 1) ? 4U << field(word, 30, 2) : 4U << field(word, 31, 1);
    return (struct transfer){arm64_signed_field(word, 15, 7) * each,
                             (uint8_t)(2 * each),
                             register_at(word, 10),
                             field(word, 22, 1),
                             field(word, 23, 1),
                             field(word, 23, 2) == 1};
}

static struct transfer decode_single(uint32_t word, struct instruction *out)
{
    bool is_vector = field(word, 26, 1);
    unsigned scale = is_vector && field(word, 23, 1) ? 4 : field(word, 30, 2), form = field(word, 10, 2);
    struct transfer transfer = {0, (uint8_t)(1U << scale), ZERO_OR_SP,
                                .loads = field(word, 22, is_vector ? 1 : 2)};
    if (field(word, 24, 1)) {
        transfer.offset = field(word, 10, 12) << scale;
    } else if (!field(word, 21, 1)) {
        transfer.offset = arm64_signed_field(word, 12, 9);
        transfer.writes_back = form & 1;
        transfer.is_after = form == 1;
    } else if (form == 2) {
        out->pointers.index = unless_zero(register_at(word, 16));
        out->pointers.scale = (uint8_t)(1U << scale * field(word, 12, 1));
    } else {
        transfer.loads = true;
        out->writes_memory = !form; /* an atomic operation */
    }
    return transfer;
}

/* Of ld1 to ld4 and their stores: whole vectors, or one element of each. */
static unsigned width_of_vectors(uint32_t word)
{
    static const uint8_t vectors[16] = {[0] = 4, [2] = 4, [4] = 3, [6] = 3, [7] = 1, [8] = 2, [10] = 2};
    if (!field(word, 24, 1))
        return (8U << field(word, 30, 1)) * vectors[field(word, 12, 4)];
    unsigned scale = field(word, 14, 2);
    scale = scale == 3 ? field(word, 10, 2) : scale == 2 ? 2 + field(word, 10, 1) : scale;
    return (2 * field(word, 13, 1) + field(word, 21, 1) + 1) << scale;
}

/* Exclusive and ordered ones, compare-and-swap, and those of several vectors. */
static struct transfer decode_special(uint32_t word, struct instruction *out)
{
    bool is_vector = field(word, 26, 1), loads = field(word, 22, 1);
    if (is_vector && field(word, 23, 1))
        note_write_or_sp(out, register_at(word, 5));
    if (!is_vector) {
        note_write(out, register_at(word, 16));
        out->writes_memory = field(word, 21, 1) && field(word, 23, 1);
        out->is_refused = true;
    }
    return (struct transfer){0, (uint8_t)(is_vector ? width_of_vectors(word) : 1U << field(word, 30, 2)),
                             is_vector ? ZERO_OR_SP : register_at(word, 10), .loads = loads};
}

static void decode_transfer(uint32_t word, struct instruction *out)
{
    uint8_t first = register_at(word, 0), base = register_at(word, 5);
    bool is_vector = field(word, 26, 1),
         is_prefetch = (word & 0xfec00000) == 0xf8800000 && (word & 0x1200c00) != 0x200000;
    if (is_prefetch)
        return;
    if (field(word, 27, 3) == 3 && !field(word, 24, 1)) {
        /* A constant that lies among the code. */
        out->written = is_vector ? 0 : REGISTER_BIT(first) & GENERAL_REGISTERS;
        out->is_refused = true;
        return;
    }
    struct transfer transfer = field(word, 27, 3) == 5   ? decode_pair(word)
                               : field(word, 27, 3) == 7 ? decode_single(word, out)
                                                         : decode_special(word, out);
    bool loads_words = transfer.loads && !is_vector && transfer.width == (field(word, 27, 3) == 5 ? 16 : 8);
    out->writes_memory |= !transfer.loads;
    out->pointers.base = base;
    out->pointers.displacement = transfer.is_after ? 0 : transfer.offset;
    out->pointers.width = transfer.width;
    out->pointers.result = loads_words ? unless_zero(first) : HW_NO_REGISTER;
    if (transfer.loads && !is_vector) {
        note_write(out, first);
        note_write(out, transfer.second);
    }
    out->written |= transfer.writes_back ? REGISTER_BIT(base) : 0;
    out->sp_change = transfer.writes_back && base == ARM64_SP ? (int32_t)transfer.offset : 0;
    if (base == ARM64_SP && loads_words && out->pointers.index == HW_NO_REGISTER) {
        out->popped[0] = unless_zero(first);
        out->popped[1] = unless_zero(transfer.second);
        out->popped_at = (int32_t)out->pointers.displacement;
    }
}

/* Of those on vectors and floating point, only conversions and moves can write to a general register. */
static bool may_leave_vectors(uint32_t word)
{
    return (word & 0x5f20fc00) == 0x1e200000 || (word & 0x5f200000) == 0x1e000000 ||
           (word & 0xbfe0ec00) == 0x0e002c00;
}

bool arm64_decode(const uint8_t *bytes, size_t size, struct instruction *out)
{
    if (size < 4 || out->address % 4)
        return false;
    uint32_t word = arm64_word(bytes), group = field(word, 25, 4);
    out->next = out->address + 4;
    out->pointers =
        (struct pointer_use){.base = HW_NO_REGISTER, .index = HW_NO_REGISTER, .result = HW_NO_REGISTER};
    if (decode_stub(bytes, size, out))
        return true;
    if (group >> 1 == 4)
        decode_with_immediate(word, out);
    else if (group >> 1 == 5)
        decode_flow(word, out);
    else if ((group & 5) == 4)
        decode_transfer(word, out);
    else if ((group & 7) == 5)
        decode_with_registers(word, out);
    else if ((word & 0xffa0f81f) == 0x0420501f) /* SVE's addvl and addpl */
        note_write_or_sp(out, ARM64_SP);
    else if (group == 2 || may_leave_vectors(word))
        note_write(out, register_at(word, 0));
    else if ((group & 7) != 7)
        out->flow = FLOW_TRAP;
    out->is_refused |= group <= 3;
    out->pointers.written = out->written;
    out->pointers.writes_memory = out->writes_memory;
    return true;
}
