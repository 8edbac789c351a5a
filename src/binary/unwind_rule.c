#include "binary/unwind_rule.h"

#include <dwarf.h>

#include "arch/registers.h"

/* libdw needs room for so many operations to describe a saved register. */
#define REGISTER_OPERATIONS 3

/* Reads a DWARF operation of the form "register plus offset". Returns false for any other. */
static bool read_base(const Dwarf_Op *op, uint8_t *base, int32_t *offset)
{
    if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31) {
        *base = register_from_dwarf((uint64_t)(op->atom - DW_OP_breg0));
        *offset = (int32_t)op->number;
    } else if (op->atom == DW_OP_bregx) {
        *base = register_from_dwarf(op->number);
        *offset = (int32_t)op->number2;
    } else {
        return false;
    }
    return *base != HW_NO_REGISTER;
}

/* Reads how to find the frame's top. Returns false for an expression that a rule cannot hold. */
static bool read_top(Dwarf_Frame *frame, struct unwind_rule *rule)
{
    Dwarf_Op *ops;
    size_t count;
    if (dwarf_frame_cfa(frame, &ops, &count) || !count || !read_base(ops, &rule->base, &rule->offset))
        return false;
    if (count == 1)
        return true;
    rule->is_indirect = ops[1].atom == DW_OP_deref;
    /* The long expression of a PLT stub starts with what holds at its first instruction. */
    if (!rule->is_indirect)
        return rule_has_frame_size(rule, 0);
    if (count == 3 && ops[2].atom == DW_OP_plus_uconst) {
        rule->addend = (int32_t)ops[2].number;
        return true;
    }
    return count == 2;
}

static bool is_address_in_frame_pointer(const Dwarf_Op *op)
{
    uint8_t base;
    int32_t offset;
    return read_base(op, &base, &offset) && base == processor->fp && offset == 0;
}

/* Where the register with a DWARF number is saved, from the frame's top. 0 if it is not, or not that simply.
 * It also sets the rule's `is_fp_at_fp`. */
static int32_t read_saved(Dwarf_Frame *frame, int dwarf_number, struct unwind_rule *rule)
{
    Dwarf_Op room[REGISTER_OPERATIONS], *ops;
    size_t count;
    if (dwarf_frame_register(frame, dwarf_number, room, &ops, &count) || !count)
        return 0;
    if (count == 2 && ops[0].atom == DW_OP_call_frame_cfa && ops[1].atom == DW_OP_plus_uconst)
        return (int32_t)ops[1].number;
    bool is_frame_pointer = register_from_dwarf((uint64_t)dwarf_number) == processor->fp;
    if (is_frame_pointer && is_address_in_frame_pointer(&ops[count - 1]))
        rule->is_fp_at_fp = true;
    return 0;
}

/* libdw gives no operations at all for an unchanged register, and an empty list for an undefined one. */
static bool is_unchanged(Dwarf_Frame *frame, int dwarf_number)
{
    Dwarf_Op room[REGISTER_OPERATIONS], *ops;
    size_t count;
    return !dwarf_frame_register(frame, dwarf_number, room, &ops, &count) && !ops;
}

/* Returns false for the outermost frame, which has no return address. */
static bool read_return_address(Dwarf_Frame *frame, struct unwind_rule *rule)
{
    rule->return_at = read_saved(frame, processor->dwarf_return_address, rule);
    if (!processor_has_link_register())
        return rule->return_at == -processor->call_pushes;
    return rule->return_at || is_unchanged(frame, processor->dwarf_return_address);
}

/* The tables are opened at their first use. NULL if the file has none. */
static Dwarf_CFI *unwind_tables_of(struct binary *binary)
{
    if (!binary->unwind_elf) {
        binary->unwind_elf = elf_file_begin(binary->file);
        if (binary->unwind_elf)
            binary->unwind_tables = dwarf_getcfi_elf(binary->unwind_elf);
    }
    return binary->unwind_tables;
}

/* The caller frees the row. NULL if none covers the address. */
static Dwarf_Frame *find_row(struct binary *binary, uint64_t address)
{
    Dwarf_CFI *tables = unwind_tables_of(binary);
    Dwarf_Frame *frame;
    if (!tables || dwarf_cfi_addrframe(tables, address, &frame))
        return NULL;
    return frame;
}

uint64_t binary_rule_end(struct binary *binary, uint64_t address)
{
    Dwarf_Addr end = 0;
    Dwarf_Frame *frame = find_row(binary, address);
    if (frame)
        dwarf_frame_info(frame, NULL, &end, NULL);
    free(frame);
    return end;
}

bool binary_rule_goes_on(struct binary *binary, uint64_t address)
{
    return address < binary_rule_end(binary, address - 1);
}

struct unwind_rule binary_table_rule(struct binary *binary, uint64_t address)
{
    struct unwind_rule rule = {.kind = UNWIND_FRAME};
    Dwarf_Frame *frame = find_row(binary, address);
    bool is_signal = false;
    if (!frame)
        return (struct unwind_rule){0};

    dwarf_frame_info(frame, NULL, NULL, &is_signal);
    if (is_signal)
        rule.kind = UNWIND_SIGNAL;
    else if (!read_return_address(frame, &rule))
        rule.kind = UNWIND_END;
    else if (!read_top(frame, &rule))
        rule.kind = UNWIND_UNKNOWN;
    for (uint8_t i = 0; rule.kind == UNWIND_FRAME && i < processor->saved_count; i++)
        rule.saved[i] = read_saved(frame, register_to_dwarf(processor->first_saved + i), &rule);
    free(frame);
    return rule;
}

/* The start of .eh_frame_hdr, in the encodings that linkers use. The entries follow, in order. */
struct unwind_index {
    uint8_t version, tables_encoding, count_encoding, entry_encoding;
    int32_t tables;
    uint32_t count;
};

/* Both are relative to the start of the index. */
struct unwind_index_entry {
    int32_t code, description;
};

/* Returns its address, or 0. */
static uint64_t find_unwind_index(const struct elf_file *file)
{
    Elf *elf = elf_file_begin(file);
    uint64_t address = 0;
    GElf_Phdr segment;
    for (int i = 0; elf && !address && gelf_getphdr(elf, i, &segment); i++)
        if (segment.p_type == PT_GNU_EH_FRAME)
            address = segment.p_vaddr;
    elf_end(elf);
    return address;
}

static bool has_usual_encodings(const struct unwind_index *index)
{
    return index->tables_encoding == (DW_EH_PE_pcrel | DW_EH_PE_sdata4) &&
           index->count_encoding == DW_EH_PE_udata4 &&
           index->entry_encoding == (DW_EH_PE_datarel | DW_EH_PE_sdata4);
}

uint64_t binary_next_unwind_entry(const struct binary *binary, uint64_t address)
{
    uint64_t start = find_unwind_index(binary->file);
    struct unwind_index index;
    if (!start || !elf_file_read_whole(binary->file, start, &index, sizeof(index)) ||
        !has_usual_encodings(&index))
        return 0;
    uint64_t next = 0;
    for (uint64_t low = 0, high = index.count; low < high;) {
        uint64_t middle = (low + high) / 2;
        struct unwind_index_entry entry;
        if (!elf_file_read_whole(binary->file, start + sizeof(index) + middle * sizeof(entry), &entry,
                                 sizeof(entry)))
            return 0;
        uint64_t code = start + (uint64_t)(int64_t)entry.code;
        if (code > address) {
            next = code;
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return next;
}
