#include "binary/pool_probes.h"

#include "base/text.h"
#include "binary/sites.h"

struct symbol_search {
    const struct binary *binary;
    wanted_vec wanted;
};

/* Link-time optimization renames local functions. */
static bool is_same_name(const char *declared, const char *name)
{
    return text_starts_with(name, declared) &&
           (!name[strlen(declared)] ||
            (text_starts_with(name + strlen(declared), ".lto_priv.") && !strstr(name, ".cold")));
}

/* Only a global one replaces another of the same name. */
static void match_symbol(void *context, const struct elf_symbol *symbol)
{
    struct symbol_search *search = context;
    vec_each(probe, &search->wanted)
        if (symbol->is_defined && symbol->is_function && symbol->size &&
            (!probe->function.size || symbol->is_global) && is_same_name(probe->name, symbol->name) &&
            elf_file_is_code(search->binary->file, symbol->address))
            probe->function = (struct function){symbol->address, symbol->size};
}

void binary_add_pool_probes(struct binary *binary, const char *rows)
{
    struct symbol_search search = {.binary = binary};
    char *text = must_copy(rows), *rest = text;
    for (char *line; (line = strsep(&rest, "\n")) && rest;) {
        struct wanted_probe probe = {.effect = UNSEEN_RESET, .may_throw = true};
        probe.pool_row = (uint32_t)strtoul(line, &line, 10);
        probe.role = (enum hw_role)strtoul(line, &line, 10);
        probe.arguments = strtok_r(line, " ", &line);
        probe.name = line;
        vec_push(&search.wanted, probe);
    }
    Elf *elf = elf_file_begin(binary->file);
    elf_visit_symbols(elf, match_symbol, &search);
    elf_end(elf);
    wanted_vec found = {0};
    vec_each(probe, &search.wanted)
        if (probe->function.size)
            vec_push(&found, *probe);
    binary_place_pool_probes(binary, &found);
    vec_free(&found);
    binary_sort_marks(binary);
    vec_free(&search.wanted);
    free(text);
}
