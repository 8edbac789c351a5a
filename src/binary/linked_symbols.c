#include "binary/linked_symbols.h"

#include <string.h>

#include "arch/code.h"
#include "binary/callees.h"

#define MAX_HASHED_BYTES 65536

struct linked_call {
    uint64_t slot;
    char *name;
};

static void take_name_of_slot(void *context, uint64_t slot, const struct elf_symbol *symbol)
{
    struct linked_call *call = context;
    if (slot == call->slot && !call->name)
        call->name = must_copy(symbol->name);
}

char *binary_linked_call(const struct binary *binary, uint64_t return_address)
{
    struct linked_call call = {0};
    uint8_t before[CODE_CONTEXT_SIZE];
    if (!elf_file_read_whole(binary->file, return_address - sizeof(before), before, sizeof(before)))
        return NULL;
    uint64_t stub;
    code_call_before(before, return_address, &stub, &call.slot);
    if (stub)
        call.slot = binary_follow_jumps(binary, &stub);
    if (!call.slot)
        return NULL;
    Elf *elf = elf_file_begin(binary->file);
    elf_visit_slots(elf, take_name_of_slot, &call);
    elf_end(elf);
    return call.name;
}

struct export_search {
    const char *name;
    struct function found;
};

static void take_if_wanted(void *context, const struct elf_symbol *symbol)
{
    struct export_search *search = context;
    bool is_exported_function = symbol->is_defined && symbol->is_exported && symbol->is_function;
    if (is_exported_function && strcmp(symbol->name, search->name) == 0)
        search->found = (struct function){symbol->address, symbol->size};
}

static bool has_address(const struct instruction *instruction)
{
    bool leads_elsewhere = instruction->target || instruction->slot;
    return leads_elsewhere || instruction->points_at || instruction->pointers.base == processor->ip;
}

/* An instruction with an address counts only by its length. On arm64 an address is a page in a register and
 * an offset in a later instruction, which counts no more. */
static uint64_t hash_code(const struct binary *binary, struct function function)
{
    uint64_t hash = hash_word(function.size);
    uint64_t end = function.address + MIN(function.size, MAX_HASHED_BYTES);
    register_set with_address = 0;
    struct instruction instruction;
    for (uint64_t at = function.address; at < end && binary_decode(binary, at, &instruction);
         at = instruction.next) {
        uint8_t base = instruction.pointers.base;
        bool adds_to_address = base != HW_NO_REGISTER && with_address & REGISTER_BIT(base);
        with_address &= ~instruction.written;
        if (instruction.points_at)
            with_address |= instruction.written;
        uint8_t bytes[MAX_INSTRUCTION_SIZE] = {0};
        size_t size = MIN(instruction.next - at, sizeof(bytes));
        if (!has_address(&instruction) && !adds_to_address)
            elf_file_read(binary->file, at, bytes, size);
        for (size_t i = 0; i < size; i++)
            hash = hash_combine(hash, bytes[i]);
    }
    return hash;
}

struct exported_function binary_exported_function(const struct binary *binary, const char *name)
{
    struct export_search search = {.name = name};
    Elf *elf = elf_file_begin(binary->file);
    elf_visit_symbols(elf, take_if_wanted, &search);
    elf_end(elf);
    if (!search.found.address)
        return (struct exported_function){0};
    return (struct exported_function){search.found.address, hash_code(binary, search.found)};
}
