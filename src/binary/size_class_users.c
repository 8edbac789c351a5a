#include "binary/size_class_users.h"

#include <string.h>

#include "binary/symbols.h"

uint32_t size_classes_told_by(const char *name)
{
    uint32_t kinds = 0;
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++) {
        const char *const *patterns = (*kind)->identity.size_class_functions;
        for (size_t i = 0; patterns && patterns[i]; i++)
            if (name_matches(patterns[i], name))
                kinds |= 1U << allocator_kind_number(*kind);
    }
    return kinds;
}

void size_class_users_note_import(struct binary *binary, const char *name)
{
    binary->imports_dlsym |= !strcmp(name, "dlsym");
    binary->imports_usable_size |= !strcmp(name, "malloc_usable_size");
    binary->size_class_imports |= size_classes_told_by(name);
}
