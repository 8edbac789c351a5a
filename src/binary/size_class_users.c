#include "binary/size_class_users.h"

#include <string.h>

#define MAX_CONSTANTS_SEARCHED (32 << 20)

static void add_allocator(struct binary *binary, const struct allocator_kind *kind)
{
    binary->size_class_imports |= 1U << allocator_kind_number(kind);
}

void size_class_users_note_import(struct survey *survey, const char *name)
{
    if (!strcmp(name, "dlsym"))
        survey->imports_dlsym = true;
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++) {
        const char *const *patterns = (*kind)->identity.size_class_functions;
        for (size_t i = 0; patterns && patterns[i]; i++)
            if (name_matches(patterns[i], name))
                add_allocator(survey->binary, *kind);
    }
}

/* Looks through one stretch of constants. The search always goes on. */
static bool find_names(void *context, uint64_t address, const uint8_t *bytes, size_t size)
{
    (void)address;
    for (const struct allocator_kind *const *kind = allocator_kinds; *kind; kind++) {
        const char *text = (*kind)->identity.size_class_text;
        if (text && memmem(bytes, size, text, strlen(text) + 1))
            add_allocator(context, *kind);
    }
    return true;
}

void size_class_users_search_constants(struct survey *survey)
{
    struct binary *binary = survey->binary;
    const struct elf_file *file = binary->file;
    if (survey->imports_dlsym && !(binary->flags & MODULE_ALLOCATOR))
        elf_file_scan(file, file->constants, MIN(file->constants_size, MAX_CONSTANTS_SEARCHED), find_names,
                      binary);
}
