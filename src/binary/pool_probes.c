#include "binary/pool_probes.h"

#include "base/text.h"
#include "binary/sites.h"

struct symbol_search {
    const struct binary *binary;
    wanted_vec declared; /* a function's size is 0 until its symbol is found */
};

/* Link-time optimization gives local functions a suffix. A cold part has one too, but is no entry. */
static bool is_same_name(const char *declared, const char *name)
{
    if (!text_starts_with(name, declared))
        return false;
    const char *suffix = name + strlen(declared);
    return !*suffix || (text_starts_with(suffix, ".lto_priv.") && !strstr(name, ".cold"));
}

static void match_symbol(void *context, const struct elf_symbol *symbol)
{
    struct symbol_search *search = context;
    if (!symbol->is_defined || !symbol->is_function || !symbol->size)
        return;
    vec_each(probe, &search->declared) {
        /* Only a global symbol replaces an earlier one of the same name. */
        bool is_preferred = !probe->function.size || symbol->is_global;
        if (is_preferred && is_same_name(probe->name, symbol->name) &&
            elf_file_is_code(search->binary->file, symbol->address))
            probe->function = (struct function){symbol->address, symbol->size};
    }
}

/* The probe's strings point into `row`. */
static struct wanted_probe parse_row(char *row)
{
    /* Nothing is known of the user's function, so it may throw. Only a `reset` has a use for the effect. */
    struct wanted_probe probe = {.effect = UNSEEN_RESET, .may_throw = true};
    char *rest;
    probe.pool_row = (uint32_t)strtoul(row, &rest, 10);
    probe.role = (enum hw_role)strtoul(rest, &rest, 10);
    probe.arguments = strtok_r(rest, " ", &rest);
    probe.name = rest;
    return probe;
}

void binary_add_pool_probes(struct binary *binary, const char *rows)
{
    struct symbol_search search = {.binary = binary};
    char *text = must_copy(rows);
    for (char *rest = text; strchr(rest, '\n');)
        vec_push(&search.declared, parse_row(strsep(&rest, "\n")));

    Elf *elf = elf_file_begin(binary->file);
    elf_visit_symbols(elf, match_symbol, &search);
    elf_end(elf);

    wanted_vec found = {0};
    vec_each(probe, &search.declared)
        if (probe->function.size)
            vec_push(&found, *probe);
    binary_place_pool_probes(binary, &found);
    binary_sort_marks(binary);
    vec_free(&found);
    vec_free(&search.declared);
    free(text);
}
