#include "binary/callees.h"

#include <string.h>

#include "arch/code.h"

#define MAX_JUMPS 4

struct callee *binary_add_callee(struct binary *binary, uint64_t address)
{
    struct map_entry *entry = map_put(&binary->callees, address + 1 ? address + 1 : 1);
    if (!entry->pointer) {
        entry->pointer = must_alloc(sizeof(struct callee));
        *(struct callee *)entry->pointer = (struct callee){.role = NO_PROBE, .definition = address};
    }
    return entry->pointer;
}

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
    /* Only probed files have their jumps followed to their own functions. */
    bool is_followed = symbol->is_defined && symbol->is_function &&
                       (binary->allocator || binary->has_libc || binary->callees.count);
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

/* The first instruction at `address` that does anything. */
static bool decode_first(const struct binary *binary, uint64_t address, struct instruction *out)
{
    return binary_decode(binary, address, out) && (!out->is_padding || binary_decode(binary, out->next, out));
}

/* 0 if it is no stub. Most calls go to a few, so each is decoded once. */
static uint64_t slot_of_stub(struct binary *binary, uint64_t address)
{
    struct map_entry *known = map_put(&binary->stub_slots, address);
    struct instruction stub;
    if (!known->value)
        known->value = 1 + (decode_first(binary, address, &stub) && stub.flow == FLOW_JUMP ? stub.slot : 0);
    return known->value - 1;
}

const struct callee *binary_callee_of(struct binary *binary, uint64_t target, uint64_t slot)
{
    const struct callee *direct = target ? map_get_pointer(&binary->callees, target + 1) : NULL;
    if (direct)
        return direct;
    if (target && elf_file_is_code(binary->file, target))
        slot = slot_of_stub(binary, target);
    if (!slot)
        return NULL;
    binary_read_slots(binary);
    return map_get_pointer(&binary->callees, slot + 1);
}

const struct callee *binary_definition_of(struct binary *binary, const struct callee *callee)
{
    return callee && callee->definition ? binary_callee_of(binary, callee->definition, 0) : NULL;
}

bool binary_follows_call(const struct binary *binary, uint64_t return_address)
{
    uint8_t before[8];
    return elf_file_is_code(binary->file, return_address - 1) &&
           elf_file_read(binary->file, return_address - sizeof(before), before, sizeof(before)) ==
               sizeof(before) &&
           code_ends_with_call(before);
}

uint64_t binary_follow_jumps(const struct binary *binary, uint64_t *address)
{
    struct instruction first;
    for (int jumps = 0;
         jumps < MAX_JUMPS && decode_first(binary, *address, &first) && first.flow == FLOW_JUMP; jumps++) {
        if (!first.target)
            return first.slot;
        *address = first.target;
    }
    return 0;
}
