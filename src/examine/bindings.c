#include "examine/bindings.h"

#include <string.h>

#include "base/text.h"

#define MAX_HOPS 8

static uint64_t slot_of(const struct examined_process *process, const struct loaded_module *module,
                        const char *name)
{
    uint64_t slot =
        module->file->has_failed_parser
            ? 0
            : parser_import_slot(process->examiner->modules->parser, module_file_source(module->file), name);
    modules_note_failure(process->examiner->modules, module->file);
    return slot ? module->bias + slot : 0;
}

static const char *name_of(const struct module_file *file)
{
    return file->binary->allocator ? file->binary->allocator->name : text_basename(file->path);
}

static const char *follow(struct examined_process *process, struct target *memory, uint64_t slot,
                          enum bound_function function)
{
    for (int hops = 0; slot && hops < MAX_HOPS; hops++) {
        uint64_t address = target_word(memory, slot);
        const struct loaded_module *module = image_module_at(&process->image, address);
        if (!module)
            return NULL;
        const struct binary *binary = module->file->binary;
        struct jump_target target = parser_jump_target(
            process->examiner->modules->parser, module_file_source(module->file), address - module->bias);
        uint32_t roles = binary_roles_at(binary, target.address);
        /* Until its first call, a slot leads back into its own PLT. */
        if (!target.is_known && (target.slot || !roles))
            return NULL;
        slot = target.slot ? module->bias + target.slot : 0;
        /* The C++ runtime's operators only wrap its own malloc and free. */
        if (!slot && !(roles & FRAME_ALLOCATOR) && roles & FRAME_NEW &&
            !(binary->flags & MODULE_REPLACES_NEW))
            slot = slot_of(process, module, function == BOUND_NEW ? "malloc" : "free");
        if (!slot)
            return name_of(module->file);
    }
    return NULL;
}

bindings_vec bindings_read(struct examined_process *process, struct target *memory)
{
    static const char *const names[BOUND_FUNCTIONS][4] = {{"malloc", "calloc", "realloc"},
                                                          {"free"},
                                                          {"_Znwm", "_Znam"},
                                                          {"_ZdlPv", "_ZdlPvm", "_ZdaPv", "_ZdaPvm"}};
    bindings_vec all = {0};
    vec_each(module, &process->image.parts) {
        if (module->is_later_part)
            continue;
        struct module_bindings bindings = {.module = module->file->id};
        for (size_t function = 0; function < BOUND_FUNCTIONS; function++)
            for (size_t form = 0;
                 form < COUNT_OF(names[0]) && names[function][form] && !bindings.targets[function]; form++)
                bindings.targets[function] =
                    follow(process, memory, slot_of(process, module, names[function][form]),
                           (enum bound_function)function);
        vec_push(&all, bindings);
    }
    return all;
}
