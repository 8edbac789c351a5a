#include "capture/bindings.h"

#include <string.h>

#include "base/text.h"
#include "capture/tracee.h"

#define MAX_HOPS 8

static uint64_t slot_of(const struct loaded_module *module, const char *name)
{
    binary_read_slots(module->file->binary);
    vec_each(import, &module->file->binary->imports)
        if (!strcmp(import->name, name))
            return module->bias + import->slot;
    return 0;
}

static const char *name_of(const struct module_file *file)
{
    return file->binary->allocator ? file->binary->allocator->name : text_basename(file->path);
}

static const char *follow(struct tracee *tracee, struct target_memory *memory, uint64_t slot,
                          enum bound_function function)
{
    for (int hops = 0; slot && hops < MAX_HOPS; hops++) {
        uint64_t address = target_word(memory, slot);
        const struct loaded_module *module = tracee_module_at(tracee, address);
        if (!module)
            return NULL;
        struct binary *binary = module->file->binary;
        uint64_t offset = address - module->bias;
        slot = binary_follow_jumps(binary, &offset);
        const struct callee *callee = slot ? binary_callee_of(binary, 0, slot) : NULL;
        uint32_t roles = binary_roles_at(binary, offset);
        /* Until its first call, a slot leads back into its own PLT. */
        if (slot ? !callee : !roles && !binary_callee_of(binary, offset, 0))
            return NULL;
        slot = slot ? module->bias + slot : 0;
        /* The C++ runtime's operators only wrap its own malloc and free. */
        if (!slot && !(roles & FRAME_ALLOCATOR) && roles & FRAME_NEW &&
            !(binary->flags & MODULE_REPLACES_NEW))
            slot = slot_of(module, function == BOUND_NEW ? "malloc" : "free");
        if (!slot)
            return name_of(module->file);
    }
    return NULL;
}

bindings_vec capture_read_bindings(struct capture *capture, uint32_t pid)
{
    static const char *const names[BOUND_FUNCTIONS][4] = {{"malloc", "calloc", "realloc"},
                                                          {"free"},
                                                          {"_Znwm", "_Znam"},
                                                          {"_ZdlPv", "_ZdlPvm", "_ZdaPv", "_ZdaPvm"}};
    struct tracee *tracee = tracee_find(capture, pid);
    struct target_memory memory = {.tid = pid};
    bindings_vec all = {0};
    for (size_t i = 0; tracee && i < tracee->loaded.count; i++) {
        const struct loaded_module *module = &tracee->loaded.items[i];
        if (module->is_later_part)
            continue;
        struct module_bindings bindings = {.module = module->file->id};
        for (size_t function = 0; function < BOUND_FUNCTIONS; function++)
            for (size_t form = 0;
                 form < COUNT_OF(names[0]) && names[function][form] && !bindings.targets[function]; form++)
                bindings.targets[function] = follow(tracee, &memory, slot_of(module, names[function][form]),
                                                    (enum bound_function)function);
        vec_push(&all, bindings);
    }
    target_memory_free(&memory);
    return all;
}
