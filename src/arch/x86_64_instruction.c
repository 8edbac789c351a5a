#include <capstone.h>
#include <string.h>

#include "arch/instruction.h"
#include "arch/x86_64.h"
#include "base/fatal.h"

#define CONDITION_ZERO 4

static uint8_t whole_register(unsigned part)
{
#define LEGACY(l) {X86_REG_R##l##X, X86_REG_E##l##X, X86_REG_##l##X, X86_REG_##l##L, X86_REG_##l##H}
#define INDEX(n) {X86_REG_R##n, X86_REG_E##n, X86_REG_##n, X86_REG_##n##L}
#define NUMBERED(n) {X86_REG_R##n, X86_REG_R##n##D, X86_REG_R##n##W, X86_REG_R##n##B}
    static const uint16_t parts[HW_RSP + 1][5] = {
        [HW_RAX] = LEGACY(A),    [HW_RBX] = LEGACY(B),    [HW_RCX] = LEGACY(C),    [HW_RDX] = LEGACY(D),
        [HW_RSI] = INDEX(SI),    [HW_RDI] = INDEX(DI),    [HW_RBP] = INDEX(BP),    [HW_RSP] = INDEX(SP),
        [HW_R8] = NUMBERED(8),   [HW_R9] = NUMBERED(9),   [HW_R10] = NUMBERED(10), [HW_R11] = NUMBERED(11),
        [HW_R12] = NUMBERED(12), [HW_R13] = NUMBERED(13), [HW_R14] = NUMBERED(14), [HW_R15] = NUMBERED(15),
    };
    for (uint8_t whole = 0; part != X86_REG_INVALID && whole <= HW_RSP; whole++)
        for (size_t i = 0; i < COUNT_OF(parts[whole]); i++)
            if (parts[whole][i] == part)
                return whole;
    return HW_NO_REGISTER;
}

static uint8_t operand_register(const cs_x86_op *operand)
{
    return operand->type == X86_OP_REG && operand->size == 8 ? whole_register(operand->reg) : HW_NO_REGISTER;
}

/* The forms that every supported kernel emulates, without prefixes. A call is left out: emulating it
 * bypasses a shadow stack. */
static void classify_encoding(const uint8_t *bytes, size_t size, struct instruction *out)
{
    bool is_push = (size == 1 || (size == 2 && bytes[0] == 0x41)) && (bytes[size - 1] & 0xf8) == 0x50;
    bool is_short_branch = size == 2 && (bytes[0] & 0xf0) == 0x70;
    bool is_near_branch = size == 6 && bytes[0] == 0x0f && (bytes[1] & 0xf0) == 0x80;
    out->is_emulated = is_push || is_short_branch || is_near_branch || bytes[0] == 0xeb || bytes[0] == 0xe9;
    if (is_short_branch || is_near_branch)
        out->condition = bytes[is_near_branch] & 0x0f;
    out->is_taken_if_zero = out->condition == CONDITION_ZERO;
    const uint8_t *opcode = bytes + (size > 1 && bytes[0] == 0x66);
    out->is_plain_nop = out->is_padding && (*opcode == 0x90 || *opcode == 0x0f);
}

static void classify_flow(csh handle, const cs_insn *raw, struct instruction *out)
{
    const cs_x86_op *operand = &raw->detail->x86.operands[0];
    if (raw->id == X86_INS_RET)
        out->flow = FLOW_RETURN;
    else if (raw->id == X86_INS_HLT || raw->id == X86_INS_UD2 || raw->id == X86_INS_INT3)
        out->flow = FLOW_TRAP;
    else if (raw->id == X86_INS_CALL)
        out->flow = FLOW_CALL;
    else if (raw->id == X86_INS_JMP)
        out->flow = FLOW_JUMP;
    else if (cs_insn_group(handle, raw, CS_GRP_JUMP) || cs_insn_group(handle, raw, CS_GRP_BRANCH_RELATIVE))
        out->flow = FLOW_BRANCH;

    if (out->flow != FLOW_CALL && out->flow != FLOW_JUMP && out->flow != FLOW_BRANCH)
        return;
    if (operand->type == X86_OP_IMM)
        out->target = (uint64_t)operand->imm;
    else if (operand->type == X86_OP_MEM && operand->mem.base == X86_REG_RIP)
        out->slot = out->next + (uint64_t)operand->mem.disp;
}

static void classify_stack_effect(const cs_insn *raw, struct instruction *out)
{
    const cs_x86_op *to = &raw->detail->x86.operands[0], *from = to + 1;
    bool sets_sp = raw->detail->x86.op_count == 2 && operand_register(to) == HW_RSP;
    if (raw->id == X86_INS_PUSH) {
        out->sp_change = -8;
    } else if (raw->id == X86_INS_POP) {
        out->sp_change = 8;
        out->popped[0] = operand_register(to);
    } else if (raw->id == X86_INS_LEAVE) {
        out->is_sp_from_fp = true;
        out->sp_change = 8;
        out->popped[0] = HW_RBP;
    } else if (sets_sp && (raw->id == X86_INS_ADD || raw->id == X86_INS_SUB) && from->type == X86_OP_IMM) {
        out->sp_change = (int32_t)(raw->id == X86_INS_ADD ? from->imm : -from->imm);
    } else if (sets_sp && raw->id == X86_INS_LEA && from->mem.base == X86_REG_RBP && !from->mem.index) {
        out->is_sp_from_fp = true;
        out->sp_change = (int32_t)from->mem.disp;
    } else if (sets_sp && out->copy_from == HW_RBP) {
        out->is_sp_from_fp = true;
    } else {
        out->is_sp_lost = out->written & REGISTER_BIT(HW_RSP) && out->flow == FLOW_NEXT;
    }
}

static void classify_writes(csh handle, const cs_insn *raw, struct instruction *out)
{
    const cs_x86 *detail = &raw->detail->x86;
    const cs_x86_op *first = &detail->operands[0];
    cs_regs read, written;
    uint8_t read_count, written_count;
    if (cs_regs_access(handle, raw, read, &read_count, written, &written_count)) {
        out->written = ALL_REGISTERS;
        return;
    }
    for (size_t i = 0; i < written_count; i++) {
        uint8_t whole = whole_register(written[i]);
        out->written |= whole == HW_NO_REGISTER ? 0 : REGISTER_BIT(whole);
    }
    /* Capstone's tables have gaps, so the first operand counts as written unless we know better. */
    bool only_reads = raw->id == X86_INS_CMP || raw->id == X86_INS_TEST || raw->id == X86_INS_PUSH ||
                      raw->id == X86_INS_NOP || out->flow != FLOW_NEXT || !detail->op_count;
    if (raw->id == X86_INS_CMP || raw->id == X86_INS_TEST)
        out->written = 0;
    if (!only_reads && first->type == X86_OP_REG && whole_register(first->reg) != HW_NO_REGISTER)
        out->written |= REGISTER_BIT(whole_register(first->reg));
    out->writes_memory = !only_reads && first->type == X86_OP_MEM;
    if (raw->id == X86_INS_SYSCALL || raw->id == X86_INS_CMPXCHG)
        out->written |= REGISTER_BIT(HW_RAX) | REGISTER_BIT(HW_RCX) | REGISTER_BIT(HW_R11);
    if (raw->id == X86_INS_MOV && operand_register(first) != HW_NO_REGISTER &&
        operand_register(first + 1) != HW_NO_REGISTER) {
        out->copy_to = operand_register(first);
        out->copy_from = operand_register(first + 1);
    }
    if (raw->id == X86_INS_XOR && first->type == X86_OP_REG && first[1].type == X86_OP_REG &&
        first->reg == first[1].reg && first->size >= 4)
        out->cleared = whole_register(first->reg);
    if (raw->id == X86_INS_LEA && first[1].mem.base == X86_REG_RIP)
        out->points_at = out->next + (uint64_t)first[1].mem.disp;
    if (raw->id == X86_INS_CMPXCHG && first->type == X86_OP_MEM && !first->mem.disp && !first->mem.index)
        out->swapped_at = whole_register(first->mem.base);
}

static struct pointer_use classify_pointers(const cs_insn *raw, const struct instruction *decoded)
{
    const cs_x86 *detail = &raw->detail->x86;
    const cs_x86_op *first = detail->operands;
    struct pointer_use use = {decoded->written, .base = decoded->copy_from, .index = HW_NO_REGISTER,
                              .result = decoded->copy_to, .writes_memory = decoded->writes_memory};
    if (decoded->flow != FLOW_NEXT && detail->op_count)
        use.base = operand_register(first);
    if (raw->id == X86_INS_ADD && first[1].type == X86_OP_IMM) {
        use.base = use.result = operand_register(first);
        use.displacement = first[1].imm;
    }
    /* A pointer's low bits may hold flags. */
    if (raw->id == X86_INS_AND && first[1].type == X86_OP_IMM && first[1].imm < 0 && first[1].imm >= -16)
        use.base = use.result = operand_register(first);
    for (const cs_x86_op *operand = first; operand < first + detail->op_count; operand++) {
        if (operand->type != X86_OP_MEM || operand->mem.segment == X86_REG_FS || decoded->is_padding)
            continue;
        /* With the instruction pointer as its base, the displacement becomes an address in the file. */
        use.base = operand->mem.base == X86_REG_RIP ? HW_RIP : whole_register(operand->mem.base);
        use.displacement = operand->mem.disp + (use.base == HW_RIP ? (int64_t)decoded->next : 0);
        use.index = whole_register(operand->mem.index);
        use.scale = (uint8_t)operand->mem.scale;
        use.width = raw->id == X86_INS_LEA ? 0 : operand->size;
        use.result =
            raw->id == X86_INS_MOV || raw->id == X86_INS_LEA ? operand_register(first) : HW_NO_REGISTER;
        break;
    }
    return use;
}

bool x86_64_decode(const uint8_t *bytes, size_t size, struct instruction *out)
{
    static csh handle; /* only the main thread decodes */
    static cs_insn *raw;
    if (!raw) {
        if (cs_open(CS_ARCH_X86, CS_MODE_64, &handle) || cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON) ||
            !(raw = cs_malloc(handle)))
            fatal("capstone cannot decode x86-64; install a build of it that can");
    }
    const uint8_t *cursor = bytes;
    out->next = out->address;
    if (!cs_disasm_iter(handle, &cursor, &size, &out->next, raw))
        return false;
    out->is_syscall = raw->id == X86_INS_SYSCALL;
    out->is_padding = raw->id == X86_INS_NOP || raw->id == X86_INS_ENDBR64;
    classify_encoding(bytes, raw->size, out);
    classify_flow(handle, raw, out);
    classify_writes(handle, raw, out);
    classify_stack_effect(raw, out);
    out->pointers = classify_pointers(raw, out);
    return true;
}
