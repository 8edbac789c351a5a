#include "binary/survey.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

/* A map has no key 0. */
static uint64_t key_of(const char *name)
{
    return hash_string(name) | 1;
}

void survey_add(struct survey *survey, const struct elf_symbol *symbol)
{
    assert(symbol->is_defined);
    struct map_entry *number = map_put(&survey->by_name, key_of(symbol->name));
    bool is_preferred = true;
    if (number->value) {
        const struct elf_symbol *earlier = &survey->symbols.items[number->value - 1];
        if (earlier->address == symbol->address)
            return;
        is_preferred = symbol->is_global && !earlier->is_global;
    }
    vec_push(&survey->symbols, *symbol);
    if (is_preferred)
        number->value = survey->symbols.count;
}

void survey_free(struct survey *survey)
{
    vec_free(&survey->wanted);
    vec_free(&survey->symbols);
    map_free(&survey->by_name);
}

const struct elf_symbol *survey_find(const struct survey *survey, const char *prefix, const char *name)
{
    char whole[3 * MAX_NAME];
    snprintf(whole, sizeof(whole), "%s%s", prefix, name);
    uint64_t number = map_get(&survey->by_name, key_of(whole));
    if (!number)
        return NULL;
    const struct elf_symbol *symbol = &survey->symbols.items[number - 1];
    bool is_hash_collision = strcmp(symbol->name, whole) != 0;
    return is_hash_collision ? NULL : symbol;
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
