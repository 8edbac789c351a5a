#include "binary/unwind_rule.h"

#include <dwarf.h>

#include "arch/code.h"
#include "arch/processor.h"
#include "binary/callees.h"

#define MAX_GUESS_STEPS 2000
#define MAX_GUESSED_FRAME (1 << 20)

static bool unwind_rule_is_frameless(const struct unwind_rule *rule)
{
    return rule->kind == UNWIND_FRAME && rule->base == processor->sp &&
           rule->offset == processor->call_pushes && !rule->is_indirect;
}

static bool read_base(const Dwarf_Op *op, uint8_t *base, int32_t *offset)
{
    bool is_numbered = op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31;
    if (!is_numbered && op->atom != DW_OP_bregx)
        return false;
    *base = register_from_dwarf(is_numbered ? (uint64_t)(op->atom - DW_OP_breg0) : op->number);
    *offset = (int32_t)(is_numbered ? op->number : op->number2);
    return *base != HW_NO_REGISTER;
}

static bool read_top(Dwarf_Frame *frame, struct unwind_rule *rule)
{
    Dwarf_Op *ops;
    size_t count;
    if (dwarf_frame_cfa(frame, &ops, &count) || !count || !read_base(ops, &rule->base, &rule->offset))
        return false;
    rule->is_indirect = count > 1 && ops[1].atom == DW_OP_deref;
    if (count == 3 && rule->is_indirect && ops[2].atom == DW_OP_plus_uconst) {
        rule->addend = (int32_t)ops[2].number;
        return true;
    }
    /* The long expression of a PLT stub starts with what holds at its first instruction. */
    return count == 1 || (count == 2 && rule->is_indirect) ||
           (!rule->is_indirect && unwind_rule_is_frameless(rule));
}

/* Where a register is saved, from the frame's top; 0 if it is not, or not that simply. */
static int32_t read_saved(Dwarf_Frame *frame, int column, struct unwind_rule *rule)
{
    Dwarf_Op memory[3], *ops;
    size_t count;
    uint8_t base;
    int32_t offset;
    if (dwarf_frame_register(frame, column, memory, &ops, &count) || !count)
        return 0;
    if (count == 2 && ops[0].atom == DW_OP_call_frame_cfa && ops[1].atom == DW_OP_plus_uconst)
        return (int32_t)ops[1].number;
    if (register_from_dwarf((uint64_t)column) == processor->fp &&
        read_base(&ops[count - 1], &base, &offset) && base == processor->fp && !offset)
        rule->is_fp_at_fp = true;
    return 0;
}

/* Returns false for the outermost frame, which has no return address. */
static bool read_return_address(Dwarf_Frame *frame, struct unwind_rule *rule)
{
    Dwarf_Op memory[3], *ops;
    size_t count;
    rule->return_at = read_saved(frame, processor->dwarf_return_address, rule);
    if (!processor_has_link())
        return rule->return_at == -processor->call_pushes;
    return rule->return_at ||
           (!dwarf_frame_register(frame, processor->dwarf_return_address, memory, &ops, &count) && !ops);
}

/* From malloc, or NULL. */
static Dwarf_Frame *find_row(struct binary *binary, uint64_t address)
{
    Dwarf_Frame *frame;
    if (!binary->unwind_elf && (binary->unwind_elf = elf_file_begin(binary->file)))
        binary->unwind_tables = dwarf_getcfi_elf(binary->unwind_elf);
    return binary->unwind_tables && !dwarf_cfi_addrframe(binary->unwind_tables, address, &frame) ? frame
                                                                                                 : NULL;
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
    for (uint8_t i = 0; rule.kind == UNWIND_FRAME && i < processor->saved; i++)
        rule.saved[i] = read_saved(frame, register_to_dwarf(processor->first_saved + i), &rule);
    free(frame);
    return rule;
}

bool binary_stub_rule(struct binary *binary, uint64_t return_address, struct unwind_rule *rule,
                      uint64_t *home)
{
    enum {
        LONGEST_STUB = 6
    };
    struct instruction at = {.next = return_address};
    int32_t released = 0;
    if (processor_has_link() || !binary_follows_call(binary, return_address))
        return false;
    for (int i = 0; i < LONGEST_STUB && at.flow == FLOW_NEXT && binary_decode(binary, at.next, &at); i++)
        released += abs(at.sp_change) <= MAX_GUESSED_FRAME ? at.sp_change : 0;
    struct unwind_rule outer =
        at.flow == FLOW_JUMP && at.target ? binary_table_rule(binary, at.target) : *rule;
    if (outer.kind != UNWIND_FRAME || outer.offset > MAX_GUESSED_FRAME)
        return false;
    outer.offset += outer.base == processor->sp ? released : 0;
    *rule = outer;
    *home = at.target;
    return true;
}

/* One way to the function's return, with the stack pointer as `base` + `height`. */
struct path {
    uint64_t address;
    uint8_t base;
    int32_t height;
    int32_t popped_at[HW_REGISTERS]; /* height + 1 */
};

static bool take_step(struct path *path, const struct instruction *instruction)
{
    if (instruction->is_sp_lost || instruction->flow == FLOW_TRAP ||
        abs(instruction->sp_change) > MAX_GUESSED_FRAME)
        return false;
    if (instruction->is_sp_from_fp)
        *path = (struct path){.base = processor->fp};
    for (int32_t i = 0; i < 2; i++) {
        int32_t place = path->height + instruction->popped_at + 8 * i;
        uint8_t number = instruction->popped[i];
        /* Below height 0 lies only what the path itself pushed. Without a pop instruction, an earlier load
         * may be of a variable. */
        if (number != HW_NO_REGISTER && (place >= 0 || path->base == processor->fp) &&
            (!path->popped_at[number] || processor_has_link()))
            path->popped_at[number] = place + 1;
    }
    path->height += instruction->sp_change;
    path->address = instruction->flow == FLOW_JUMP ? instruction->target : instruction->next;
    return path->address && abs(path->height) <= MAX_GUESSED_FRAME;
}

static struct unwind_rule rule_of(const struct path *path)
{
    struct unwind_rule rule = frameless_rule();
    rule.base = path->base;
    rule.offset += path->height;
    rule.is_guessed = true;
    if (processor_has_link() && path->popped_at[processor->link])
        rule.return_at = path->popped_at[processor->link] - 1 - rule.offset;
    for (size_t i = 0; i < processor->saved; i++) {
        int32_t popped_at = path->popped_at[processor->first_saved + i];
        rule.saved[i] = popped_at ? popped_at - 1 - rule.offset : 0;
    }
    return rule;
}

/* Such a frame is aligned, and has saved its return address. Otherwise we ran on past a call that never
 * returns. */
static bool can_make_calls(const struct path *path)
{
    return path->height % STACK_ALIGNMENT == processor->call_pushes && rule_of(path).return_at;
}

bool binary_is_signal_return(const struct binary *binary, uint64_t return_address)
{
    uint8_t bytes[MAX_INSTRUCTION_SIZE];
    return code_is_signal_return(bytes, elf_file_read(binary->file, return_address, bytes, sizeof(bytes)));
}

struct unwind_rule binary_guess_rule(const struct binary *binary, uint64_t resume, bool is_after_call)
{
    struct unwind_rule rule = {0};
    VEC(struct path) paths = {0};
    struct map seen = {0};
    vec_push(&paths, (struct path){.address = resume, .base = processor->sp});
    while (paths.count && !rule.kind) {
        struct path path = paths.items[--paths.count];
        struct instruction instruction;
        while (seen.count < MAX_GUESS_STEPS && !map_put(&seen, path.address)->value++ &&
               binary_decode(binary, path.address, &instruction)) {
            if (instruction.flow == FLOW_RETURN) {
                if (path.height >= 0 && (!is_after_call || can_make_calls(&path)))
                    rule = rule_of(&path);
                break;
            }
            if (!take_step(&path, &instruction))
                break;
            if (instruction.flow == FLOW_BRANCH) {
                vec_push(&paths, path);
                paths.items[paths.count - 1].address = instruction.target;
            }
        }
    }
    vec_free(&paths);
    map_free(&seen);
    return rule;
}
