/* Decodes x86-64's instructions with capstone, and reduces each to a `struct instruction`.
 *
 * Capstone lists operands in Intel's order, so the first is the destination. `raw` is always its view of the
 * instruction, and `out` is ours. */
#include <capstone.h>
#include <string.h>

#include "arch/instruction.h"
#include "arch/x86_64.h"
#include "arch/x86_64_encoding.h"
#include "base/fatal.h"

#define PREFIX_HIGH_REGISTER 0x41 /* REX.B, which turns the register in an opcode into one of r8 to r15 */
#define PREFIX_OPERAND_SIZE 0x66
#define NEAR_BRANCH_SIZE 6
#define CONDITION_BITS 0x0f
#define CONDITION_ZERO 4
#define WORD_SIZE 8

/* Capstone's names for a register and its parts. */
#define PARTS_OF_LETTERED(l)                                                                                 \
    {X86_REG_R##l##X, X86_REG_E##l##X, X86_REG_##l##X, X86_REG_##l##L, X86_REG_##l##H}
#define PARTS_OF_POINTER(n) {X86_REG_R##n, X86_REG_E##n, X86_REG_##n, X86_REG_##n##L}
#define PARTS_OF_NUMBERED(n) {X86_REG_R##n, X86_REG_R##n##D, X86_REG_R##n##W, X86_REG_R##n##B}

/* Returns the general register that capstone's `part` belongs to, such as HW_RAX for `al`, or
 * HW_NO_REGISTER. */
static uint8_t whole_register(unsigned part)
{
    static const uint16_t parts[HW_RSP + 1][5] = {
        [HW_RAX] = PARTS_OF_LETTERED(A),  [HW_RBX] = PARTS_OF_LETTERED(B),  [HW_RCX] = PARTS_OF_LETTERED(C),
        [HW_RDX] = PARTS_OF_LETTERED(D),  [HW_RSI] = PARTS_OF_POINTER(SI),  [HW_RDI] = PARTS_OF_POINTER(DI),
        [HW_RBP] = PARTS_OF_POINTER(BP),  [HW_RSP] = PARTS_OF_POINTER(SP),  [HW_R8] = PARTS_OF_NUMBERED(8),
        [HW_R9] = PARTS_OF_NUMBERED(9),   [HW_R10] = PARTS_OF_NUMBERED(10), [HW_R11] = PARTS_OF_NUMBERED(11),
        [HW_R12] = PARTS_OF_NUMBERED(12), [HW_R13] = PARTS_OF_NUMBERED(13), [HW_R14] = PARTS_OF_NUMBERED(14),
        [HW_R15] = PARTS_OF_NUMBERED(15),
    };
    if (part == X86_REG_INVALID)
        return HW_NO_REGISTER;
    for (uint8_t whole = 0; whole <= HW_RSP; whole++)
        for (size_t i = 0; i < COUNT_OF(parts[whole]); i++)
            if (parts[whole][i] == part)
                return whole;
    return HW_NO_REGISTER;
}

/* Returns the register if the operand is all 64 bits of one, and otherwise HW_NO_REGISTER. */
static uint8_t operand_register(const cs_x86_op *operand)
{
    if (operand->type != X86_OP_REG || operand->size != WORD_SIZE)
        return HW_NO_REGISTER;
    return whole_register(operand->reg);
}

static const cs_x86_op *first_operand(const cs_insn *raw)
{
    return &raw->detail->x86.operands[0];
}

static const cs_x86_op *second_operand(const cs_insn *raw)
{
    return &raw->detail->x86.operands[1];
}

/* The low three bits of the opcode are the register. */
static bool is_push_of_register(const uint8_t *bytes, size_t size)
{
    bool ends_with_opcode = size == 1 || (size == 2 && bytes[0] == PREFIX_HIGH_REGISTER);
    return ends_with_opcode && (bytes[size - 1] & 0xf8) == 0x50;
}

/* Returns the condition of a branch without prefixes, and NO_CONDITION for any other instruction. */
static uint8_t branch_condition(const uint8_t *bytes, size_t size)
{
    if (size == SHORT_BRANCH_SIZE && is_short_branch_opcode(bytes[0]))
        return bytes[0] & CONDITION_BITS;
    if (size == NEAR_BRANCH_SIZE && bytes[0] == OPCODE_TWO_BYTES && (bytes[1] & ~CONDITION_BITS) == 0x80)
        return bytes[1] & CONDITION_BITS;
    return NO_CONDITION;
}

/* Finds what the kernel makes of a probe here, which depends on the exact bytes. Only the forms that every
 * supported kernel emulates count as emulated. A call is left out: emulating it bypasses a shadow stack. */
static void classify_encoding(const uint8_t *bytes, size_t size, struct instruction *out)
{
    bool is_direct_jump = bytes[0] == OPCODE_SHORT_JUMP || bytes[0] == OPCODE_JUMP;
    out->condition = branch_condition(bytes, size);
    out->is_taken_if_zero = out->condition == CONDITION_ZERO;
    out->is_emulated = is_direct_jump || out->condition != NO_CONDITION || is_push_of_register(bytes, size);

    bool has_size_prefix = size > 1 && bytes[0] == PREFIX_OPERAND_SIZE;
    uint8_t opcode = has_size_prefix ? bytes[1] : bytes[0];
    out->is_plain_nop = out->is_padding && (opcode == OPCODE_NOP || opcode == OPCODE_TWO_BYTES);
}

static enum flow flow_of(csh capstone, const cs_insn *raw)
{
    switch (raw->id) {
    case X86_INS_RET:
        return FLOW_RETURN;
    case X86_INS_HLT:
    case X86_INS_UD2:
    case X86_INS_INT3:
        return FLOW_TRAP;
    case X86_INS_CALL:
        return FLOW_CALL;
    case X86_INS_JMP:
        return FLOW_JUMP;
    default:
        break;
    }
    if (cs_insn_group(capstone, raw, CS_GRP_JUMP) || cs_insn_group(capstone, raw, CS_GRP_BRANCH_RELATIVE))
        return FLOW_BRANCH;
    return FLOW_NEXT;
}

static void classify_flow(csh capstone, const cs_insn *raw, struct instruction *out)
{
    out->flow = flow_of(capstone, raw);
    if (out->flow != FLOW_CALL && out->flow != FLOW_JUMP && out->flow != FLOW_BRANCH)
        return;
    const cs_x86_op *destination = first_operand(raw);
    if (destination->type == X86_OP_IMM)
        out->target = (uint64_t)destination->imm;
    else if (destination->type == X86_OP_MEM && destination->mem.base == X86_REG_RIP)
        out->slot = out->next + (uint64_t)destination->mem.disp;
}

static void note_write(struct instruction *out, unsigned part)
{
    uint8_t whole = whole_register(part);
    if (whole != HW_NO_REGISTER)
        out->written |= REGISTER_BIT(whole);
}

/* Capstone's tables have gaps, so the first operand counts as written unless we know better. */
static bool may_write_first_operand(const cs_insn *raw, enum flow flow)
{
    if (flow != FLOW_NEXT || raw->detail->x86.op_count == 0)
        return false;
    return raw->id != X86_INS_PUSH && raw->id != X86_INS_NOP;
}

/* Finds the registers and the memory that it may write. Returns false if capstone cannot tell. */
static bool classify_writes(csh capstone, const cs_insn *raw, struct instruction *out)
{
    cs_regs read, written;
    uint8_t read_count, written_count;
    if (cs_regs_access(capstone, raw, read, &read_count, written, &written_count) != CS_ERR_OK) {
        out->written = ALL_REGISTERS;
        return false;
    }
    /* These only set the flags, whatever capstone says. */
    if (raw->id == X86_INS_CMP || raw->id == X86_INS_TEST)
        return true;

    for (size_t i = 0; i < written_count; i++)
        note_write(out, written[i]);
    if (may_write_first_operand(raw, out->flow)) {
        const cs_x86_op *to = first_operand(raw);
        if (to->type == X86_OP_REG)
            note_write(out, to->reg);
        out->writes_memory = to->type == X86_OP_MEM;
    }
    /* These write registers that they do not name. */
    if (raw->id == X86_INS_SYSCALL || raw->id == X86_INS_CMPXCHG)
        out->written |= REGISTER_BIT(HW_RAX) | REGISTER_BIT(HW_RCX) | REGISTER_BIT(HW_R11);
    return true;
}

/* Finds the few instructions whose result can be followed: a copy, a zero and an address. */
static void classify_value(const cs_insn *raw, struct instruction *out)
{
    const cs_x86_op *to = first_operand(raw);
    const cs_x86_op *from = second_operand(raw);
    switch (raw->id) {
    case X86_INS_MOV:
        if (operand_register(to) != HW_NO_REGISTER && operand_register(from) != HW_NO_REGISTER) {
            out->copy_to = operand_register(to);
            out->copy_from = operand_register(from);
        }
        break;
    case X86_INS_XOR: {
        bool is_with_itself = to->type == X86_OP_REG && from->type == X86_OP_REG && to->reg == from->reg;
        /* Writing the low half of a register clears its high half too. */
        if (is_with_itself && to->size >= sizeof(uint32_t))
            out->cleared = whole_register(to->reg);
        break;
    }
    case X86_INS_LEA:
        if (from->mem.base == X86_REG_RIP)
            out->points_at = out->next + (uint64_t)from->mem.disp;
        break;
    case X86_INS_CMPXCHG:
        if (to->type == X86_OP_MEM && to->mem.disp == 0 && to->mem.index == X86_REG_INVALID)
            out->swapped_at = whole_register(to->mem.base);
        break;
    default:
        break;
    }
}

/* For an instruction whose destination is rsp. Returns whether its new value can be followed. */
static bool follow_new_sp(const cs_insn *raw, struct instruction *out)
{
    const cs_x86_op *from = second_operand(raw);
    if (raw->id == X86_INS_ADD && from->type == X86_OP_IMM) {
        out->sp_change = (int32_t)from->imm;
    } else if (raw->id == X86_INS_SUB && from->type == X86_OP_IMM) {
        out->sp_change = (int32_t)-from->imm;
    } else if (raw->id == X86_INS_LEA && from->mem.base == X86_REG_RBP && !from->mem.index) {
        out->is_sp_from_fp = true;
        out->sp_change = (int32_t)from->mem.disp;
    } else if (out->copy_from == HW_RBP) {
        out->is_sp_from_fp = true;
    } else {
        return false;
    }
    return true;
}

static void classify_stack_effect(const cs_insn *raw, struct instruction *out)
{
    bool sets_sp = raw->detail->x86.op_count == 2 && operand_register(first_operand(raw)) == HW_RSP;
    if (sets_sp && follow_new_sp(raw, out))
        return;
    if (raw->id == X86_INS_PUSH) {
        out->sp_change = -WORD_SIZE;
    } else if (raw->id == X86_INS_POP) {
        out->sp_change = WORD_SIZE;
        out->popped[0] = operand_register(first_operand(raw));
    } else if (raw->id == X86_INS_LEAVE) {
        out->is_sp_from_fp = true;
        out->sp_change = WORD_SIZE;
        out->popped[0] = HW_RBP;
    } else {
        /* Calls and returns write rsp too, but their flow says how. */
        out->is_sp_lost = (out->written & REGISTER_BIT(HW_RSP)) && out->flow == FLOW_NEXT;
    }
}

/* Returns its first operand in memory, or NULL. One relative to fs is a thread's own variable, which no
 * general register points at. */
static const cs_x86_op *memory_operand(const cs_insn *raw)
{
    const cs_x86 *detail = &raw->detail->x86;
    for (size_t i = 0; i < detail->op_count; i++) {
        const cs_x86_op *operand = &detail->operands[i];
        if (operand->type == X86_OP_MEM && operand->mem.segment != X86_REG_FS)
            return operand;
    }
    return NULL;
}

static void describe_address(const cs_insn *raw, const cs_x86_op *operand, uint64_t next,
                             struct pointer_use *use)
{
    if (operand->mem.base == X86_REG_RIP) {
        use->base = HW_RIP;
        use->displacement = operand->mem.disp + (int64_t)next;
    } else {
        use->base = whole_register(operand->mem.base);
        use->displacement = operand->mem.disp;
    }
    use->index = whole_register(operand->mem.index);
    use->scale = (uint8_t)operand->mem.scale;
    use->width = raw->id == X86_INS_LEA ? 0 : operand->size;
    bool keeps_value = raw->id == X86_INS_MOV || raw->id == X86_INS_LEA;
    use->result = keeps_value ? operand_register(first_operand(raw)) : HW_NO_REGISTER;
}

/* Whether this is an `and` that clears only some of the four lowest bits, where a pointer may hold flags. */
static bool clears_pointer_flags(const cs_insn *raw)
{
    const int64_t flag_bits = 0xf;
    const cs_x86_op *mask = second_operand(raw);
    return raw->id == X86_INS_AND && mask->type == X86_OP_IMM && (mask->imm | flag_bits) == -1;
}

/* A program that is not position-independent gets the address of a constant by `mov $address, %esi`. */
static bool loads_fixed_address(const cs_insn *raw)
{
    const int64_t lowest_address = 65536;
    if (raw->id != X86_INS_MOV || first_operand(raw)->type != X86_OP_REG)
        return false;
    return second_operand(raw)->type == X86_OP_IMM && second_operand(raw)->imm >= lowest_address;
}

static struct pointer_use classify_pointers(const cs_insn *raw, const struct instruction *decoded)
{
    struct pointer_use use = {.written = decoded->written,
                              .base = decoded->copy_from,
                              .index = HW_NO_REGISTER,
                              .result = decoded->copy_to,
                              .writes_memory = decoded->writes_memory};
    bool adds_constant = raw->id == X86_INS_ADD && second_operand(raw)->type == X86_OP_IMM;
    if (decoded->flow != FLOW_NEXT && raw->detail->x86.op_count > 0)
        use.base = operand_register(first_operand(raw));
    if (adds_constant || clears_pointer_flags(raw)) {
        use.base = operand_register(first_operand(raw));
        use.result = use.base;
    }
    if (adds_constant)
        use.displacement = second_operand(raw)->imm;
    if (loads_fixed_address(raw)) {
        use.base = HW_NO_REGISTER;
        use.displacement = second_operand(raw)->imm;
        use.result = whole_register(first_operand(raw)->reg);
    }

    /* A long NOP has a memory operand, but does not touch it. */
    const cs_x86_op *in_memory = memory_operand(raw);
    if (in_memory && !decoded->is_padding)
        describe_address(raw, in_memory, decoded->next, &use);
    return use;
}

/* Returns capstone's buffer for one instruction. Neither that nor the handle is ever freed. */
static cs_insn *start_capstone(csh *capstone)
{
    cs_insn *raw = NULL;
    if (cs_open(CS_ARCH_X86, CS_MODE_64, capstone) == CS_ERR_OK &&
        cs_option(*capstone, CS_OPT_DETAIL, CS_OPT_ON) == CS_ERR_OK)
        raw = cs_malloc(*capstone);
    if (!raw)
        fatal("capstone cannot decode x86-64; install a build of it that can");
    return raw;
}

bool x86_64_decode(const uint8_t *bytes, size_t size, struct instruction *out)
{
    /* Only the main thread decodes. */
    static csh capstone;
    static cs_insn *raw;
    if (!raw)
        raw = start_capstone(&capstone);

    /* Capstone moves the cursor and the address past the instruction. */
    const uint8_t *cursor = bytes;
    out->next = out->address;
    if (!cs_disasm_iter(capstone, &cursor, &size, &out->next, raw))
        return false;

    /* Each step builds on what those before it have found. */
    out->is_syscall = raw->id == X86_INS_SYSCALL;
    out->is_padding = raw->id == X86_INS_NOP || raw->id == X86_INS_ENDBR64;
    classify_encoding(bytes, raw->size, out);
    classify_flow(capstone, raw, out);
    if (classify_writes(capstone, raw, out))
        classify_value(raw, out);
    classify_stack_effect(raw, out);
    out->pointers = classify_pointers(raw, out);
    return true;
}
