#include "examine/bindings.h"

#include "base/text.h"

/* How many wrappers are followed, each of which calls on through a slot of its own. */
#define MAX_WRAPPERS 8
#define MAX_FORMS 4

/* The symbols by which a module may import each function. The first that is bound stands for them all. */
static const char *const forms[BOUND_FUNCTIONS][MAX_FORMS] = {
    [BOUND_MALLOC] = {"malloc", "calloc", "realloc"},
    [BOUND_FREE] = {"free"},
    [BOUND_NEW] = {"_Znwm", "_Znam"},                            /* new and new[] */
    [BOUND_DELETE] = {"_ZdlPv", "_ZdlPvm", "_ZdaPv", "_ZdaPvm"}, /* delete and delete[], also with a size */
};

/* Returns the address of the module's slot for a symbol, or 0 if it has none. */
static uint64_t find_slot(const struct examined_process *process, const struct loaded_module *module,
                          const char *symbol)
{
    struct modules *modules = process->examiner->modules;
    uint64_t slot = 0;
    if (!module->file->has_failed_parser)
        slot = parser_import_slot(modules->parser, module_file_source(module->file), symbol);
    modules_note_failure(modules, module->file);
    return slot ? module->bias + slot : 0;
}

static const char *allocator_name_of(const struct module_file *file)
{
    return file->binary->allocator ? file->binary->allocator->name : text_basename(file->path);
}

/* Whether a function with these roles is an operator of the C++ runtime, which only calls malloc or free. */
static bool is_default_operator(const struct binary *binary, uint32_t roles)
{
    return roles & FRAME_NEW && !(roles & FRAME_ALLOCATOR) && !(binary->flags & MODULE_REPLACES_NEW);
}

/* Returns the name of the allocator that a call through the slot ends in, or NULL. */
static const char *follow_slot(struct examined_process *process, struct target *memory, uint64_t slot,
                               enum bound_function function)
{
    struct parser *parser = process->examiner->modules->parser;
    for (int wrappers = 0; wrappers < MAX_WRAPPERS; wrappers++) {
        uint64_t address = target_word(memory, slot);
        const struct loaded_module *module = image_module_at(&process->image, address);
        if (!module)
            return NULL;
        const struct binary *binary = module->file->binary;
        struct jump_target target =
            parser_jump_target(parser, module_file_source(module->file), address - module->bias);
        uint32_t roles = binary_roles_at(binary, target.address);
        /* Until its first call, a slot leads back into its own module's PLT. */
        bool is_unbound = !target.is_known && (target.slot || !roles);
        if (is_unbound)
            return NULL;

        uint64_t next_slot = 0;
        if (target.slot)
            next_slot = module->bias + target.slot;
        else if (is_default_operator(binary, roles))
            next_slot = find_slot(process, module, function == BOUND_NEW ? "malloc" : "free");
        if (!next_slot)
            return allocator_name_of(module->file);
        slot = next_slot;
    }
    return NULL;
}

static const char *read_binding(struct examined_process *process, struct target *memory,
                                const struct loaded_module *module, enum bound_function function)
{
    for (size_t form = 0; form < MAX_FORMS && forms[function][form]; form++) {
        uint64_t slot = find_slot(process, module, forms[function][form]);
        const char *target = slot ? follow_slot(process, memory, slot, function) : NULL;
        if (target)
            return target;
    }
    return NULL;
}

bindings_vec bindings_read(struct examined_process *process, struct target *memory)
{
    bindings_vec all = {0};
    vec_each(module, &process->image.parts) {
        if (module->is_later_part)
            continue;
        struct module_bindings bindings = {.module = module->file->id};
        for (enum bound_function function = 0; function < BOUND_FUNCTIONS; function++)
            bindings.targets[function] = read_binding(process, memory, module, function);
        vec_push(&all, bindings);
    }
    return all;
}
