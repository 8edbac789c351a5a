#include "binary/survey.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

const struct elf_symbol *survey_find(const struct survey *survey, const char *prefix, const char *name)
{
    char whole[3 * MAX_NAME];
    snprintf(whole, sizeof(whole), "%s%s", prefix, name);
    uint64_t index = map_get(&survey->by_name, hash_string(whole) | 1);
    return index && !strcmp(survey->symbols.items[index - 1].name, whole) ? &survey->symbols.items[index - 1]
                                                                          : NULL;
}

bool survey_has_soname(const struct survey *survey, const char *start)
{
    const struct binary *binary = survey->binary;
    return start && binary->file->soname && text_starts_with(binary->file->soname, start);
}

bool survey_is_function(const struct survey *survey, const struct elf_symbol *symbol)
{
    return symbol && symbol->is_function && symbol->size &&
           elf_file_is_code(survey->binary->file, symbol->address);
}
