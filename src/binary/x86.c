#include "binary/x86.h"

#include <capstone.h>
#include <string.h>

#include "base/log.h"

#define OPCODE_CALL 0xe8

const uint8_t argument_registers[ARGUMENT_REGISTERS] = {HW_RDI, HW_RSI, HW_RDX, HW_RCX, HW_R8, HW_R9};

static const uint8_t dwarf_order[] = {HW_RAX, HW_RDX, HW_RCX, HW_RBX, HW_RSI, HW_RDI, HW_RBP, HW_RSP, HW_R8,
                                      HW_R9,  HW_R10, HW_R11, HW_R12, HW_R13, HW_R14, HW_R15, HW_RIP};

uint8_t register_from_dwarf(uint64_t number)
{
    return number < COUNT_OF(dwarf_order) ? dwarf_order[number] : HW_NO_REGISTER;
}

int register_to_dwarf(uint8_t number)
{
    return (int)((const uint8_t *)memchr(dwarf_order, number, sizeof(dwarf_order)) - dwarf_order);
}

static uint8_t whole_register(unsigned part)
{
#define LEGACY(l) {X86_REG_R##l##X, X86_REG_E##l##X, X86_REG_##l##X, X86_REG_##l##L, X86_REG_##l##H}
#define INDEX(n) {X86_REG_R##n, X86_REG_E##n, X86_REG_##n, X86_REG_##n##L}
#define NUMBERED(n) {X86_REG_R##n, X86_REG_R##n##D, X86_REG_R##n##W, X86_REG_R##n##B}
    static const uint16_t parts[HW_REGISTERS][5] = {
        [HW_RAX] = LEGACY(A),    [HW_RBX] = LEGACY(B),    [HW_RCX] = LEGACY(C),    [HW_RDX] = LEGACY(D),
        [HW_RSI] = INDEX(SI),    [HW_RDI] = INDEX(DI),    [HW_RBP] = INDEX(BP),    [HW_RSP] = INDEX(SP),
        [HW_R8] = NUMBERED(8),   [HW_R9] = NUMBERED(9),   [HW_R10] = NUMBERED(10), [HW_R11] = NUMBERED(11),
        [HW_R12] = NUMBERED(12), [HW_R13] = NUMBERED(13), [HW_R14] = NUMBERED(14), [HW_R15] = NUMBERED(15),
    };
    for (uint8_t whole = 0; part != X86_REG_INVALID && whole < HW_REGISTERS; whole++)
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
    out->condition = bytes[is_near_branch] & 0x0f;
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
        out->popped = operand_register(to);
    } else if (raw->id == X86_INS_LEAVE) {
        out->is_sp_from_bp = true;
        out->sp_change = 8;
        out->popped = HW_RBP;
    } else if (sets_sp && (raw->id == X86_INS_ADD || raw->id == X86_INS_SUB) && from->type == X86_OP_IMM) {
        out->sp_change = (int32_t)(raw->id == X86_INS_ADD ? from->imm : -from->imm);
    } else if (sets_sp && raw->id == X86_INS_LEA && from->mem.base == X86_REG_RBP && !from->mem.index) {
        out->is_sp_from_bp = true;
        out->sp_change = (int32_t)from->mem.disp;
    } else if (sets_sp && out->copy_from == HW_RBP) {
        out->is_sp_from_bp = true;
    } else {
        out->is_sp_lost = out->written & 1U << HW_RSP && out->flow == FLOW_NEXT;
    }
}

static void classify_writes(csh handle, const cs_insn *raw, struct instruction *out)
{
    const cs_x86 *detail = &raw->detail->x86;
    const cs_x86_op *first = &detail->operands[0];
    cs_regs read, written;
    uint8_t read_count, written_count;
    if (cs_regs_access(handle, raw, read, &read_count, written, &written_count)) {
        out->written = UINT32_MAX;
        return;
    }
    for (size_t i = 0; i < written_count; i++) {
        uint8_t whole = whole_register(written[i]);
        out->written |= whole == HW_NO_REGISTER ? 0 : 1U << whole;
    }
    /* Capstone's tables have gaps, so the first operand counts as written unless we know better. */
    bool only_reads = raw->id == X86_INS_CMP || raw->id == X86_INS_TEST || raw->id == X86_INS_PUSH ||
                      raw->id == X86_INS_NOP || out->flow != FLOW_NEXT || !detail->op_count;
    if (raw->id == X86_INS_CMP || raw->id == X86_INS_TEST)
        out->written = 0;
    if (!only_reads && first->type == X86_OP_REG && whole_register(first->reg) != HW_NO_REGISTER)
        out->written |= 1U << whole_register(first->reg);
    out->writes_memory = !only_reads && first->type == X86_OP_MEM;
    if (raw->id == X86_INS_SYSCALL || raw->id == X86_INS_CMPXCHG)
        out->written |= 1U << HW_RAX | 1U << HW_RCX | 1U << HW_R11;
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

bool instruction_decode(const uint8_t *bytes, size_t size, uint64_t address, struct instruction *out)
{
    static csh handle; /* only the main thread decodes */
    static cs_insn *raw;
    if (!raw) {
        if (cs_open(CS_ARCH_X86, CS_MODE_64, &handle) || cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON) ||
            !(raw = cs_malloc(handle)))
            log_fatal("capstone cannot decode x86-64; install a build of it that can");
    }
    const uint8_t *cursor = bytes;
    uint64_t next = address;
    if (!cs_disasm_iter(handle, &cursor, &size, &next, raw))
        return false;
    *out = (struct instruction){.address = address,
                                .next = next,
                                .copy_from = HW_NO_REGISTER,
                                .copy_to = HW_NO_REGISTER,
                                .popped = HW_NO_REGISTER,
                                .cleared = HW_NO_REGISTER,
                                .swapped_at = HW_NO_REGISTER,
                                .is_syscall = raw->id == X86_INS_SYSCALL,
                                .is_padding = raw->id == X86_INS_NOP || raw->id == X86_INS_ENDBR64};
    classify_encoding(bytes, raw->size, out);
    classify_flow(handle, raw, out);
    classify_writes(handle, raw, out);
    classify_stack_effect(raw, out);
    return true;
}

bool code_ends_with_call(const uint8_t before[8])
{
    if (before[3] == OPCODE_CALL)
        return true;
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

void code_call_before(const uint8_t before[8], uint64_t return_address, uint64_t *target, uint64_t *slot)
{
    *target = before[3] == OPCODE_CALL ? relative_target(before + 4, return_address) : 0;
    *slot = before[2] == 0xff && before[3] == 0x15 ? relative_target(before + 4, return_address) : 0;
}

void code_find_calls(const uint8_t *bytes, size_t size, uint64_t address, uint64_t target, u64_vec *found)
{
    for (size_t at = 0; at + 5 <= size; at++)
        if (bytes[at] == OPCODE_CALL && relative_target(bytes + at + 1, address + at + 5) == target)
            vec_push(found, address + at + 5);
}

void code_find_transfers(const uint8_t *bytes, size_t size, uint64_t address, uint64_t target, u64_vec *found)
{
    for (size_t at = 0; at + 5 <= size; at++)
        if ((bytes[at] & ~1) == OPCODE_CALL && relative_target(bytes + at + 1, address + at + 5) == target)
            vec_push(found, address + at + 5);
}

int64_t code_last_store(const uint8_t *bytes, size_t size, uint8_t displacement)
{
    for (size_t end = size; end >= 7; end--) {
        const uint8_t *store = bytes + end - 7;
        uint32_t value;
        memcpy(&value, store + 3, sizeof(value));
        if (store[0] == 0xc7 && (store[1] & 0xf8) == 0x40 && store[2] == displacement)
            return value;
    }
    return -1;
}

bool code_is_signal_return(const uint8_t *bytes, size_t size)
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

bool code_has_spin_hint(const uint8_t *bytes, size_t size)
{
    return memmem(bytes, size, "\xf3\x90", 2) || has_loop_over_nops(bytes, size);
}

bool code_is_breakpoint(uint8_t byte)
{
    return byte == 0xcc;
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
