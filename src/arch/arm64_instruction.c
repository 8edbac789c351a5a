/* Decodes arm64's instructions, except for loads and stores.
 *
 * Debian 12's capstone stops at pointer authentication, the newer atomics and SVE, which servers' code is
 * full of. All that a `struct instruction` holds can be read off the group that an instruction belongs to,
 * so this follows the index by encoding in Arm's reference manual, and seldom needs to know the exact
 * instruction. */
#include "arch/arm64_decoder.h"

/* The manual's top-level groups, which bits 28 to 25 choose. */
#define GROUP_IMMEDIATE ARM64_ENCODING(0x1c000000, 0x10000000)
#define GROUP_BRANCH_OR_SYSTEM ARM64_ENCODING(0x1c000000, 0x14000000)
#define GROUP_LOAD_STORE ARM64_ENCODING(0x0a000000, 0x08000000)
#define GROUP_REGISTER ARM64_ENCODING(0x0e000000, 0x0a000000)
#define GROUP_VECTOR ARM64_ENCODING(0x0e000000, 0x0e000000) /* and floating point */
#define GROUP_SVE ARM64_ENCODING(0x1e000000, 0x04000000)

#define IS_64_BIT ARM64_BIT(31)
#define IMM12 ARM64_BITS(21, 10)
#define IMM14 ARM64_BITS(18, 5)
#define IMM19 ARM64_BITS(23, 5)

/* Data processing with an immediate */

#define ADR_OR_ADRP ARM64_ENCODING(0x1f000000, 0x10000000)
#define ADD_OR_SUB_IMMEDIATE ARM64_ENCODING(0x1f800000, 0x11000000)
#define LOGICAL_IMMEDIATE ARM64_ENCODING(0x1f800000, 0x12000000)
#define ANDS_IMMEDIATE ARM64_ENCODING(0x7f800000, 0x72000000)
#define AND_WITH_64_BIT_PATTERN ARM64_ENCODING(0xffc00000, 0x92400000)

#define ADRP_PAGE_SIZE 4096ULL /* whatever the kernel's pages are */

/* Says that the instruction sets `result` to `base` plus `displacement`. */
static struct pointer_use pointer_sum(uint8_t result, uint8_t base, int64_t displacement)
{
    return (struct pointer_use){
        .result = result, .base = base, .index = HW_NO_REGISTER, .displacement = displacement};
}

/* Returns the address that the adr or adrp at `address` computes. */
static uint64_t address_taken(uint32_t word, uint64_t address)
{
    uint64_t distance = (uint64_t)arm64_get_signed(word, IMM19) << 2 | arm64_get(word, ARM64_BITS(30, 29));
    bool counts_pages = arm64_get(word, ARM64_BIT(31));
    if (counts_pages)
        return (address / ADRP_PAGE_SIZE + distance) * ADRP_PAGE_SIZE;
    return address + distance;
}

static void decode_add_or_sub(uint32_t word, struct instruction *out)
{
    uint8_t to = register_in(word, RD);
    uint8_t from = register_in(word, RN);
    bool is_shifted = arm64_get(word, ARM64_BIT(22));
    bool sets_flags = arm64_get(word, ARM64_BIT(29));
    bool subtracts = arm64_get(word, ARM64_BIT(30));
    int32_t amount = (int32_t)arm64_get(word, IMM12);
    if (is_shifted)
        amount <<= 12;
    if (subtracts)
        amount = -amount;

    /* The forms that set the flags, such as cmp, have the zero register in place of the stack pointer. */
    if (to == ARM64_SP && !sets_flags) {
        out->written = REGISTER_BIT(ARM64_SP);
        out->sp_change = amount;
        out->is_sp_from_fp = from == ARM64_FP;
        out->is_sp_lost = from != ARM64_FP && from != ARM64_SP;
        return;
    }
    note_write(out, to);
    if (arm64_get(word, IS_64_BIT) && to != ZERO_OR_SP)
        out->pointers = pointer_sum(to, from, amount);
}

/* Whether this is an `and` that clears up to four of the lowest bits, where a pointer may hold flags. Its
 * constant is encoded as a run of ones that is rotated to the right. */
static bool clears_pointer_flags(uint32_t word)
{
    const uint32_t most_flag_bits = 4;
    uint32_t ones = arm64_get(word, ARM64_BITS(15, 10)) + 1;
    uint32_t rotation = arm64_get(word, ARM64_BITS(21, 16));
    bool ones_are_at_top = rotation == ones;
    return arm64_matches(word, AND_WITH_64_BIT_PATTERN) && ones_are_at_top && ones >= 64 - most_flag_bits;
}

static void decode_with_immediate(uint32_t word, struct instruction *out)
{
    uint8_t to = register_in(word, RD);
    if (arm64_matches(word, ADR_OR_ADRP)) {
        note_write(out, to);
        out->is_emulated = true;
        out->points_at = address_taken(word, out->address);
        out->pointers = pointer_sum(to, ARM64_PC, (int64_t)out->points_at);
    } else if (arm64_matches(word, ADD_OR_SUB_IMMEDIATE)) {
        decode_add_or_sub(word, out);
    } else if (arm64_matches(word, LOGICAL_IMMEDIATE) && !arm64_matches(word, ANDS_IMMEDIATE)) {
        note_write_allowing_sp(out, to);
        if (clears_pointer_flags(word))
            out->pointers = pointer_sum(to, unless_zero_register(register_in(word, RN)), 0);
    } else {
        note_write(out, to);
    }
}

/* Data processing with registers */

#define ADD_OR_SUB_EXTENDED ARM64_ENCODING(0x3f200000, 0x0b200000) /* without setting the flags */
#define CONDITIONAL_COMPARE ARM64_ENCODING(0x1fe00000, 0x1a400000) /* has flags where others have RD */
#define MOV_REGISTER ARM64_ENCODING(0xffe0ffe0, 0xaa0003e0)        /* orr xd, xzr, xm */
#define ADD_SCALED_INDEX ARM64_ENCODING(0xffe0e000, 0x8b000000)    /* add xd, xn, xm, lsl #0 to #7 */

static void decode_with_registers(uint32_t word, struct instruction *out)
{
    uint8_t to = register_in(word, RD);
    uint8_t first = register_in(word, RN);
    uint8_t second = register_in(word, RM);
    if (arm64_matches(word, ADD_OR_SUB_EXTENDED))
        note_write_allowing_sp(out, to);
    else if (!arm64_matches(word, CONDITIONAL_COMPARE))
        note_write(out, to);

    if (arm64_matches(word, MOV_REGISTER) && to != ZERO_OR_SP && second != ZERO_OR_SP) {
        out->copy_to = to;
        out->copy_from = second;
        out->pointers = pointer_sum(to, second, 0);
    } else if (arm64_matches(word, ADD_SCALED_INDEX)) {
        out->pointers = (struct pointer_use){.result = unless_zero_register(to),
                                             .base = unless_zero_register(first),
                                             .index = unless_zero_register(second),
                                             .scale = (uint8_t)(1 << arm64_get(word, ARM64_BITS(12, 10)))};
    }
}

/* Branches, exceptions and system instructions */

#define B_CONDITION ARM64_ENCODING(0xff000000, 0x54000000)
#define CBZ_OR_CBNZ ARM64_ENCODING(0x7e000000, 0x34000000)
#define TBZ_OR_TBNZ ARM64_ENCODING(0x7e000000, 0x36000000)
#define BRANCH_TO_REGISTER ARM64_ENCODING(0xfe000000, 0xd6000000)
#define SYSTEM ARM64_ENCODING(0xffc00000, 0xd5000000)

/* Hints are the system instructions that a processor may ignore. */
#define HINT ARM64_ENCODING(0xfffff01f, 0xd503201f)
#define NOP 0xd503201f
#define BTI ARM64_ENCODING(0xffffff3f, 0xd503241f)
#define SIGN_OR_AUTHENTICATE_LINK ARM64_ENCODING(0xffffff1f, 0xd503231f) /* paciasp, autiasp and the like */
#define AUTHENTICATE ARM64_ENCODING(0xfffffd9f, 0xd503219f)              /* autiasp, autia1716 and the like */
#define XPACLRI 0xd50320ff /* strips the signature from the link register */

static void decode_system(uint32_t word, struct instruction *out)
{
    bool changes_link = arm64_matches(word, SIGN_OR_AUTHENTICATE_LINK) || word == XPACLRI;
    bool has_result = arm64_get(word, ARM64_BIT(21)); /* as mrs has */
    out->is_plain_nop = word == NOP;
    out->is_padding = word == NOP || arm64_matches(word, BTI);
    if (arm64_matches(word, HINT)) {
        bool is_known_hint = out->is_padding || changes_link;
        out->is_refused = !is_known_hint || arm64_matches(word, AUTHENTICATE);
    } else {
        out->is_refused = !has_result;
    }
    if (changes_link)
        note_write(out, ARM64_LINK);
    else if (has_result)
        note_write(out, register_in(word, RD));
}

/* br, blr and ret. The kernel emulates them, unless they authenticate. The rest of their class, such as
 * eret, is not for user code. */
static void decode_branch_to_register(uint32_t word, struct instruction *out)
{
    static const enum flow flows[] = {FLOW_JUMP, FLOW_CALL, FLOW_RETURN};
    uint32_t operation = arm64_get(word, ARM64_BITS(23, 21));
    bool authenticates = arm64_get(word, ARM64_BIT(11));
    out->flow = operation < COUNT_OF(flows) ? flows[operation] : FLOW_TRAP;
    out->is_refused = authenticates || out->flow == FLOW_TRAP;
    out->pointers.base = unless_zero_register(register_in(word, RN));
}

static void decode_branch_or_system(uint32_t word, struct instruction *out)
{
    const uint32_t condition_equal = 0;
    if (arm64_matches(word, ARM64_B) || arm64_matches(word, ARM64_BL)) {
        out->flow = arm64_matches(word, ARM64_BL) ? FLOW_CALL : FLOW_JUMP;
        out->target = arm64_jump_target(word, out->address);
    } else if (arm64_matches(word, B_CONDITION)) {
        out->flow = FLOW_BRANCH;
        out->target = arm64_relative_target(word, IMM19, out->address);
        out->is_taken_if_zero = arm64_get(word, ARM64_BITS(3, 0)) == condition_equal;
    } else if (arm64_matches(word, CBZ_OR_CBNZ) || arm64_matches(word, TBZ_OR_TBNZ)) {
        struct arm64_field distance = arm64_matches(word, TBZ_OR_TBNZ) ? IMM14 : IMM19;
        bool is_negated = arm64_get(word, ARM64_BIT(24));
        out->flow = FLOW_BRANCH;
        out->target = arm64_relative_target(word, distance, out->address);
        out->is_taken_if_zero = !is_negated;
    } else if (arm64_matches(word, BRANCH_TO_REGISTER)) {
        decode_branch_to_register(word, out);
    } else if (arm64_matches(word, SYSTEM)) {
        decode_system(word, out);
    } else {
        /* What is left raises an exception, as svc and brk do. */
        out->is_syscall = word == ARM64_SVC;
        out->flow = out->is_syscall ? FLOW_NEXT : FLOW_TRAP;
        out->written = REGISTER_BIT(ARM64_X0);
        out->is_refused = true;
    }
    /* A call is left out: emulating it bypasses a guarded control stack. */
    out->is_emulated = out->flow != FLOW_NEXT && out->flow != FLOW_CALL && !out->is_refused;
}

/* Vectors and floating point */

#define FLOAT_TO_OR_FROM_INTEGER ARM64_ENCODING(0x5f20fc00, 0x1e200000) /* fcvtzs, fmov and the like */
#define FLOAT_TO_OR_FROM_FIXED_POINT ARM64_ENCODING(0x5f200000, 0x1e000000)
#define SMOV_OR_UMOV ARM64_ENCODING(0xbfe0ec00, 0x0e002c00)
#define ADDVL_OR_ADDPL_TO_SP ARM64_ENCODING(0xffa0f81f, 0x0420501f)

/* Only conversions and moves can write to a general register. */
static void decode_vector(uint32_t word, struct instruction *out)
{
    bool converts =
        arm64_matches(word, FLOAT_TO_OR_FROM_INTEGER) || arm64_matches(word, FLOAT_TO_OR_FROM_FIXED_POINT);
    if (converts || arm64_matches(word, SMOV_OR_UMOV))
        note_write(out, register_in(word, RD));
}

/* Some of SVE's instructions write to a general register, so all are taken to. */
static void decode_sve(uint32_t word, struct instruction *out)
{
    if (arm64_matches(word, ADDVL_OR_ADDPL_TO_SP))
        note_write_allowing_sp(out, ARM64_SP);
    else
        note_write(out, register_in(word, RD));
    out->is_refused = true;
}

/* Stubs in the PLT. Each is decoded as one jump through a slot, which is what it is on x86-64:
 *
 *     adrp x16, PAGE
 *     ldr  x17, [x16, #OFFSET]
 *     add  x16, x16, #OFFSET
 *     autia1716                   only with pointer authentication
 *     br   x17
 */

#define ADRP_X16 ARM64_ENCODING(0x9f00001f, 0x90000010)
#define LDR_X17_FROM_X16 ARM64_ENCODING(0xffc003ff, 0xf9400211)
#define BR_X17 0xd61f0220
#define SHORT_STUB_SIZE 16
#define LONG_STUB_SIZE 20
_Static_assert(LONG_STUB_SIZE <= MAX_INSTRUCTION_SIZE, "callers must read a whole stub");

static bool may_be_stub_of_size(const uint8_t *bytes, size_t size, size_t stub_size)
{
    return size >= stub_size && arm64_word(bytes + stub_size - ARM64_INSTRUCTION_SIZE) == BR_X17;
}

/* Returns false, and leaves `out` alone, if the bytes do not start with a stub. */
static bool decode_stub(const uint8_t *bytes, size_t size, struct instruction *out)
{
    bool is_short = may_be_stub_of_size(bytes, size, SHORT_STUB_SIZE);
    if (!is_short && !may_be_stub_of_size(bytes, size, LONG_STUB_SIZE))
        return false;
    uint32_t adrp = arm64_word(bytes);
    uint32_t ldr = arm64_word(bytes + ARM64_INSTRUCTION_SIZE);
    if (!arm64_matches(adrp, ADRP_X16) || !arm64_matches(ldr, LDR_X17_FROM_X16))
        return false;
    out->next = out->address + (is_short ? SHORT_STUB_SIZE : LONG_STUB_SIZE);
    out->flow = FLOW_JUMP;
    out->slot = address_taken(adrp, out->address) + arm64_get(ldr, IMM12) * sizeof(uint64_t);
    out->is_emulated = true;
    return true;
}

bool arm64_decode(const uint8_t *bytes, size_t size, struct instruction *out)
{
    if (size < ARM64_INSTRUCTION_SIZE || out->address % ARM64_INSTRUCTION_SIZE != 0)
        return false;
    out->next = out->address + ARM64_INSTRUCTION_SIZE;
    out->pointers =
        (struct pointer_use){.base = HW_NO_REGISTER, .index = HW_NO_REGISTER, .result = HW_NO_REGISTER};
    if (decode_stub(bytes, size, out))
        return true;

    uint32_t word = arm64_word(bytes);
    if (arm64_matches(word, GROUP_IMMEDIATE)) {
        decode_with_immediate(word, out);
    } else if (arm64_matches(word, GROUP_BRANCH_OR_SYSTEM)) {
        decode_branch_or_system(word, out);
    } else if (arm64_matches(word, GROUP_LOAD_STORE)) {
        arm64_decode_load_store(word, out);
    } else if (arm64_matches(word, GROUP_REGISTER)) {
        decode_with_registers(word, out);
    } else if (arm64_matches(word, GROUP_VECTOR)) {
        decode_vector(word, out);
    } else if (arm64_matches(word, GROUP_SVE)) {
        decode_sve(word, out);
    } else {
        /* The other groups are reserved, or belong to the matrix extension. */
        out->flow = FLOW_TRAP;
        out->is_refused = true;
    }
    out->pointers.written = out->written;
    out->pointers.writes_memory = out->writes_memory;
    return true;
}
