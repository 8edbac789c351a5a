#include "binary/callees.h"

#include <string.h>

#include "arch/code.h"

#define MAX_JUMPS 4

/* A map has no key 0, and a hostile file can name any address. */
static uint64_t key_of(uint64_t address)
{
    return address == UINT64_MAX ? 1 : address + 1;
}

struct callee *binary_add_callee(struct binary *binary, uint64_t address)
{
    struct map_entry *entry = map_put(&binary->callees, key_of(address));
    if (!entry->pointer) {
        struct callee *callee = must_alloc(sizeof(*callee));
        *callee = (struct callee){.role = NO_PROBE, .definition = address};
        entry->pointer = callee;
    }
    return entry->pointer;
}

const struct callee *binary_callee_at(const struct binary *binary, uint64_t address)
{
    return map_get_pointer(&binary->callees, key_of(address));
}

/* The import gets its name from the table, since the symbol's does not outlive the Elf handle. */
static void add_import(struct binary *binary, const struct heap_function *functions, const char *name,
                       uint64_t slot)
{
    for (; functions->name; functions++)
        if (!strcmp(functions->name, name))
            vec_push(&binary->imports, (struct import){functions->name, slot});
}

static void add_slot(void *context, uint64_t slot, const struct elf_symbol *symbol)
{
    struct binary *binary = context;
    struct api_use use = api_of_name(symbol->name);
    const struct landmark *landmark = landmark_find(symbol->name);
    if (!strcmp(symbol->name, "__free_hook") && binary->flags & MODULE_LIBC)
        binary->variables[VARIABLE_FREE_HOOK_SLOT] = slot;
    /* A file may call its own functions through slots. That matters only where probes are placed. */
    bool may_be_probed = binary->allocator || binary->has_libc || binary->callees.count;
    bool is_followed = may_be_probed && symbol->is_defined && symbol->is_function;
    if (!use.api && !landmark && !is_followed)
        return;
    *binary_add_callee(binary, slot) = (struct callee){
        .use = use,
        .is_named = use.api,
        .role = landmark ? landmark->probe_role : NO_PROBE,
        .definition = symbol->is_defined ? symbol->address : 0,
    };
    if (use.api)
        add_import(binary, symbol->name[0] == '_' ? standard_cxx_functions : standard_c_functions,
                   symbol->name, slot);
}

void binary_read_slots(struct binary *binary)
{
    if (binary->has_read_slots)
        return;
    binary->has_read_slots = true;
    Elf *elf = elf_file_begin(binary->file);
    elf_visit_slots(elf, add_slot, binary);
    elf_end(elf);
}

/* Decodes the instruction at `address` or, if that is a nop or a landing pad, the next one. */
static bool decode_first(const struct binary *binary, uint64_t address, struct instruction *out)
{
    if (!binary_decode(binary, address, out))
        return false;
    return !out->is_padding || binary_decode(binary, out->next, out);
}

/* 0 if the code there is no stub. Most calls go to a few stubs, so each is decoded only once. */
static uint64_t slot_of_stub(struct binary *binary, uint64_t address)
{
    struct map_entry *cached = map_put(&binary->stub_slots, address);
    if (!cached->value) {
        struct instruction first;
        bool is_jump = decode_first(binary, address, &first) && first.flow == FLOW_JUMP;
        uint64_t slot = is_jump ? first.slot : 0;
        cached->value = slot + 1;
    }
    return cached->value - 1;
}

const struct callee *binary_callee_of(struct binary *binary, uint64_t target, uint64_t slot)
{
    if (target) {
        const struct callee *direct = binary_callee_at(binary, target);
        if (direct)
            return direct;
        if (elf_file_is_code(binary->file, target))
            slot = slot_of_stub(binary, target);
    }
    if (!slot)
        return NULL;
    binary_read_slots(binary);
    return binary_callee_at(binary, slot);
}

const struct callee *binary_definition_of(struct binary *binary, const struct callee *callee)
{
    return callee && callee->definition ? binary_callee_of(binary, callee->definition, 0) : NULL;
}

bool binary_follows_call(const struct binary *binary, uint64_t return_address)
{
    uint8_t before[CODE_CONTEXT_SIZE];
    return elf_file_is_code(binary->file, return_address - 1) &&
           elf_file_read_whole(binary->file, return_address - sizeof(before), before, sizeof(before)) &&
           code_ends_with_call(before);
}

uint64_t binary_follow_jumps(const struct binary *binary, uint64_t *address)
{
    for (int jumps = 0; jumps < MAX_JUMPS; jumps++) {
        struct instruction first;
        if (!decode_first(binary, *address, &first) || first.flow != FLOW_JUMP)
            return 0;
        if (!first.target)
            return first.slot;
        *address = first.target;
    }
    return 0;
}
