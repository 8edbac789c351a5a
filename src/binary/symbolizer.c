#include "binary/symbolizer.h"

#include <string.h>

#include "binary/demangle.h"

/* How many symbols that start later may lie inside the one that covers an address. */
#define MAX_NESTED_SYMBOLS 16
#define MAX_UNPACKED_DWARF (2ULL << 30)
#define MAX_COMPARED_NAME 4096

struct symbolizer {
    struct elf_file *debug_file;
    Elf *module, *debug;            /* either may be NULL */
    VEC(struct elf_symbol) symbols; /* by address, the best name last */
    struct source_lines *lines;
};

static void keep_symbol(void *context, const struct elf_symbol *symbol)
{
    struct symbolizer *symbolizer = context;
    if (symbol->is_defined && symbol->size)
        vec_push(&symbolizer->symbols, *symbol);
}

/* Two underscores mark a name as internal, and more say nothing further. */
static size_t leading_underscores(const char *name)
{
    return MIN(strspn(name, "_"), 2);
}

static size_t length_without_version(const char *name)
{
    return MIN(strcspn(name, "@"), MAX_COMPARED_NAME);
}

/* Positive if `a` is the better known of two names for one address. Of `malloc`, `__libc_malloc` and
 * `__GI___libc_malloc`, people know the first: it is global, has the fewest underscores, and is
 * the shortest. */
static int compare_familiarity(const struct elf_symbol *a, const struct elf_symbol *b)
{
    int order = COMPARE(a->is_global, b->is_global);
    if (!order)
        order = COMPARE(leading_underscores(b->name), leading_underscores(a->name));
    if (!order)
        order = COMPARE(length_without_version(b->name), length_without_version(a->name));
    return order ? order : strcmp(b->name, a->name);
}

static int by_address(const void *left, const void *right)
{
    const struct elf_symbol *a = left, *b = right;
    if (a->address != b->address)
        return COMPARE(a->address, b->address);
    return compare_familiarity(a, b);
}

/* What the headers of its compressed sections claim. */
static uint64_t unpacked_size(Elf *elf)
{
    uint64_t size = 0;
    GElf_Shdr header;
    GElf_Chdr compression;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);)
        if (header.sh_flags & SHF_COMPRESSED && gelf_getchdr(section, &compression))
            size += MIN(compression.ch_size, MAX_UNPACKED_DWARF);
    return size;
}

/* libdw unpacks every compressed section at once, however large that makes it. */
static struct source_lines *open_lines(Elf *elf, const struct debug_search *search)
{
    if (!elf || unpacked_size(elf) >= MAX_UNPACKED_DWARF)
        return NULL;
    return source_lines_open(elf, search);
}

struct symbolizer *symbolizer_open(const struct elf_file *file, const struct debug_search *search)
{
    struct symbolizer *symbolizer = must_alloc(sizeof(*symbolizer));
    symbolizer->module = file ? elf_file_begin(file) : NULL;
    symbolizer->lines = open_lines(symbolizer->module, search);
    if (!symbolizer->lines)
        symbolizer->debug_file = debug_file_find(search, symbolizer->module);
    if (symbolizer->debug_file) {
        symbolizer->debug = elf_file_begin(symbolizer->debug_file);
        symbolizer->lines = open_lines(symbolizer->debug, search);
    }
    elf_visit_symbols(symbolizer->module, keep_symbol, symbolizer);
    elf_visit_symbols(symbolizer->debug, keep_symbol, symbolizer);
    vec_sort(&symbolizer->symbols, by_address);
    return symbolizer;
}

void symbolizer_close(struct symbolizer *symbolizer)
{
    if (!symbolizer)
        return;
    source_lines_close(symbolizer->lines);
    vec_free(&symbolizer->symbols);
    elf_end(symbolizer->module);
    elf_end(symbolizer->debug);
    elf_file_close(symbolizer->debug_file);
    free(symbolizer);
}

/* The symbol must cover the address. In a stripped file, the nearest one below it names another function. */
static const char *covering_symbol(const struct symbolizer *symbolizer, uint64_t address)
{
    size_t starting_below = vec_count_up_to(&symbolizer->symbols, address, address);
    for (size_t back = 1; back <= MIN(starting_below, MAX_NESTED_SYMBOLS); back++) {
        const struct elf_symbol *symbol = &symbolizer->symbols.items[starting_below - back];
        if (address - symbol->address < symbol->size)
            return symbol->name;
    }
    return NULL;
}

source_places symbolizer_lookup(struct symbolizer *symbolizer, uint64_t address, bool is_data)
{
    source_places places = {0};
    if (symbolizer->lines && !is_data)
        source_lines_lookup(symbolizer->lines, address, &places);
    const char *name = covering_symbol(symbolizer, address);
    if (!name)
        return places;
    if (!places.count)
        vec_push(&places, (struct source_place){0});
    /* The symbol's name wins, so that a function is called the same with and without DWARF. */
    struct source_place *outermost = &places.items[places.count - 1];
    free(outermost->function);
    outermost->function = demangle(name);
    return places;
}

void source_places_free(source_places *places)
{
    vec_each(place, places) {
        free(place->function);
        free(place->file);
    }
    vec_free(places);
}
