/* Recognizes the vector store or load that has just tripped a watchpoint. code.h says what each function
 * promises.
 *
 * A watchpoint traps after the instruction, so only its end is known. No decoder works backwards, and
 * capstone 4 cannot decode most of AVX-512 anyway. So this tries each place where such a store could start,
 * and accepts one if its memory operand ends exactly at the trap.
 *
 * Vector instructions start with one of three prefixes. R, X and B are the fourth bits of the registers in
 * ModRM's `reg`, of the index and of the base. They are stored inverted.
 *
 *     short VEX   c5 | R.......                        | opcode | ModRM ...
 *     long VEX    c4 | RXBmmmmm | ........             | opcode | ModRM ...    m: the table of opcodes
 *     EVEX        62 | RXB..... | W.....pp | .....aaa  | opcode | ModRM ...    a: the mask register, or 0
 */
#include "arch/code.h"
#include "arch/x86_64.h"
#include "arch/x86_64_encoding.h"

#define PREFIX_SHORT_VEX 0xc5
#define PREFIX_LONG_VEX 0xc4
#define PREFIX_EVEX 0x62

/* Where each byte lies, from the start of the instruction. The sizes are those without SIB
 * or displacement. */
enum {
    REGISTER_BITS_AT = 1, /* in all three forms */
    SHORT_VEX_SIZE = 4,
    LONG_VEX_OPCODE_AT = 3,
    LONG_VEX_MODRM_AT = 4,
    LONG_VEX_SIZE = 5,
    EVEX_ELEMENT_AT = 2,
    EVEX_MASK_AT = 3,
    EVEX_OPCODE_AT = 4,
    EVEX_MODRM_AT = 5,
    EVEX_SIZE = 6,
    LONGEST_STORE = EVEX_SIZE + 1 + 4,
};
_Static_assert(LONGEST_STORE + LONG_VEX_SIZE <= STORE_CONTEXT_SIZE,
               "a store and the kmov before it must fit");

#define INVERTED_B 0x20
#define VEX_TABLE_BITS 0x1f
#define VEX_TABLE_0F38 2
#define EVEX_MASK_BITS 0x07
#define EVEX_ELEMENT_BITS 0x83 /* W and pp */
#define EVEX_ELEMENTS_ARE_BYTES 0x03
#define LARGEST_VECTOR 64

enum {
    OPCODE_MOVUPS = 0x11,
    OPCODE_MOVAPS = 0x29,
    OPCODE_MASKMOVPS = 0x2e,
    OPCODE_MASKMOVPD = 0x2f,
    OPCODE_PCMPU = 0x3e, /* these two end with a byte that says how to compare */
    OPCODE_PCMP = 0x3f,
    OPCODE_LOAD_DQ = 0x6f,
    OPCODE_PCMPEQB = 0x74,
    OPCODE_MOVDQ = 0x7f, /* vmovdqa and vmovdqu, with elements of any size */
    OPCODE_PMASKMOV = 0x8e,
    OPCODE_KMOV = 0x92,
    OPCODE_MOVNTDQ = 0xe7,
    OPCODE_MASKMOVDQU = 0xf7,
};

/* Whether a memory operand starts with this ModRM byte and fills the bytes up to `end`. */
static bool is_memory_operand(const uint8_t *modrm, const uint8_t *end)
{
    enum modrm_mod mod = modrm_mod(*modrm);
    const uint8_t *base_byte = modrm_rm(*modrm) == RM_SIB_FOLLOWS ? modrm + 1 : modrm;
    if (mod == MOD_REGISTER || base_byte >= end)
        return false;
    size_t displacement_size = 0;
    if (mod == MOD_DISPLACEMENT_8)
        displacement_size = 1;
    else if (mod == MOD_DISPLACEMENT_32 || modrm_rm(*base_byte) == RM_NO_BASE)
        displacement_size = 4;
    return (size_t)(end - base_byte) == 1 + displacement_size;
}

/* Whether the bytes from `start` to `end` are one AVX-512 instruction with an operand in memory. */
static bool is_evex_with_memory(const uint8_t *start, const uint8_t *end)
{
    return end - start >= EVEX_SIZE && start[0] == PREFIX_EVEX &&
           is_memory_operand(start + EVEX_MODRM_AT, end);
}

/* Whether they are a store of AVX or AVX2 that takes its mask from a vector register. */
static bool is_vex_masked_store(const uint8_t *start, const uint8_t *end)
{
    if (start[0] != PREFIX_LONG_VEX || (start[REGISTER_BITS_AT] & VEX_TABLE_BITS) != VEX_TABLE_0F38)
        return false;
    uint8_t opcode = start[LONG_VEX_OPCODE_AT];
    bool is_masked = opcode == OPCODE_MASKMOVPS || opcode == OPCODE_MASKMOVPD || opcode == OPCODE_PMASKMOV;
    return is_masked && is_memory_operand(start + LONG_VEX_MODRM_AT, end);
}

/* maskmovdqu always stores through rdi, so both of its operands are registers. */
static bool ends_with_maskmovdqu(const uint8_t *end)
{
    uint8_t opcode = end[-2];
    uint8_t modrm = end[-1];
    bool has_prefix = end[-3] == OPCODE_TWO_BYTES || end[-SHORT_VEX_SIZE] == PREFIX_SHORT_VEX ||
                      end[-LONG_VEX_SIZE] == PREFIX_LONG_VEX;
    return has_prefix && opcode == OPCODE_MASKMOVDQU && modrm_mod(modrm) == MOD_REGISTER;
}

/* Returns the register that `rm` names. `register_bits` is the byte of the prefix that has B. */
static uint8_t register_in_rm(uint8_t modrm, uint8_t register_bits)
{
    static const uint8_t first_eight[] = {HW_RAX, HW_RCX, HW_RDX, HW_RBX, HW_RSP, HW_RBP, HW_RSI, HW_RDI};
    static const uint8_t last_eight[] = {HW_R8, HW_R9, HW_R10, HW_R11, HW_R12, HW_R13, HW_R14, HW_R15};
    return register_bits & INVERTED_B ? first_eight[modrm_rm(modrm)] : last_eight[modrm_rm(modrm)];
}

/* If the bytes before `end` are a kmov that fills this mask register from a general register, returns that
 * register. Otherwise returns HW_NO_REGISTER. */
static uint8_t source_of_mask(const uint8_t *end, unsigned mask_register)
{
    uint8_t opcode = end[-2];
    uint8_t modrm = end[-1];
    if (opcode != OPCODE_KMOV || modrm_mod(modrm) != MOD_REGISTER || modrm_reg(modrm) != mask_register)
        return HW_NO_REGISTER;
    /* The short prefix has no B, and so reaches only the first eight registers. */
    if (end[-SHORT_VEX_SIZE] == PREFIX_SHORT_VEX)
        return register_in_rm(modrm, INVERTED_B);
    if (end[-LONG_VEX_SIZE] == PREFIX_LONG_VEX)
        return register_in_rm(modrm, end[-LONG_VEX_SIZE + REGISTER_BITS_AT]);
    return HW_NO_REGISTER;
}

/* Whether the address is one register, with no index or displacement. */
static bool is_plain_base(uint8_t modrm)
{
    return modrm_mod(modrm) == MOD_NO_DISPLACEMENT && modrm_rm(modrm) != RM_SIB_FOLLOWS &&
           modrm_rm(modrm) != RM_NO_BASE;
}

/* Whether this is vmovdqu8 to the address in one register, with no index or displacement. */
static bool stores_bytes_at_register(const uint8_t *store)
{
    uint8_t modrm = store[EVEX_MODRM_AT];
    bool is_vmovdqu8 = store[EVEX_OPCODE_AT] == OPCODE_MOVDQ &&
                       (store[EVEX_ELEMENT_AT] & EVEX_ELEMENT_BITS) == EVEX_ELEMENTS_ARE_BYTES;
    return is_vmovdqu8 && is_plain_base(modrm);
}

/* We do not have the mask registers. But libc fills one just before its store, from a general register that
 * still has the mask at the trap:
 *
 *     kmovd    %ecx, %k1
 *     vmovdqu8 %ymm16, (%rax){%k1}
 */
static enum store_verdict judge_by_mask(const uint8_t *store, const __u64 registers[HW_REGISTERS],
                                        uint64_t byte)
{
    uint8_t mask_source = source_of_mask(store, store[EVEX_MASK_AT] & EVEX_MASK_BITS);
    if (mask_source == HW_NO_REGISTER || !stores_bytes_at_register(store))
        return STORE_UNKNOWN;
    uint8_t base = register_in_rm(store[EVEX_MODRM_AT], store[REGISTER_BITS_AT]);
    uint64_t position = byte - registers[base];
    bool is_selected = position < LARGEST_VECTOR && (registers[mask_source] >> position) & 1;
    return is_selected ? STORE_WROTE : STORE_LEFT_ALONE;
}

enum store_verdict code_judge_store(const uint8_t before[STORE_CONTEXT_SIZE],
                                    const __u64 registers[HW_REGISTERS], uint64_t byte)
{
    const uint8_t *end = before + STORE_CONTEXT_SIZE;
    for (const uint8_t *start = end - LONGEST_STORE; start <= end - LONG_VEX_SIZE; start++) {
        if (is_evex_with_memory(start, end) && (start[EVEX_MASK_AT] & EVEX_MASK_BITS) != 0)
            return judge_by_mask(start, registers, byte);
        if (is_vex_masked_store(start, end))
            return STORE_UNKNOWN;
    }
    return ends_with_maskmovdqu(end) ? STORE_UNKNOWN : STORE_WROTE;
}

static bool is_store_opcode(uint8_t opcode)
{
    switch (opcode) {
    case OPCODE_MOVDQ:
    case OPCODE_MOVUPS:
    case OPCODE_MOVAPS:
    case OPCODE_MOVNTDQ:
        return true;
    default:
        return false;
    }
}

bool code_ends_with_wide_store(const uint8_t *bytes, size_t size)
{
    const uint8_t *end = bytes + size;
    for (const uint8_t *start = end - MIN(size, LONGEST_STORE); start < end; start++)
        if (is_evex_with_memory(start, end) && is_store_opcode(start[EVEX_OPCODE_AT]))
            return true;
    return false;
}

uint8_t code_base_of_wide_load(const uint8_t *bytes, size_t size)
{
    for (size_t immediate_size = 0; immediate_size <= 1 && EVEX_SIZE + immediate_size <= size;
         immediate_size++) {
        const uint8_t *start = bytes + size - immediate_size - EVEX_SIZE;
        uint8_t opcode = start[EVEX_OPCODE_AT];
        bool is_load = immediate_size ? opcode == OPCODE_PCMP || opcode == OPCODE_PCMPU
                                      : opcode == OPCODE_LOAD_DQ || opcode == OPCODE_PCMPEQB;
        if (start[0] == PREFIX_EVEX && is_load && is_plain_base(start[EVEX_MODRM_AT]))
            return register_in_rm(start[EVEX_MODRM_AT], start[REGISTER_BITS_AT]);
    }
    return HW_NO_REGISTER;
}
