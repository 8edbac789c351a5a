#include "binary/symbolizer.h"

#include <string.h>

#include "binary/demangle.h"

/* How many symbols that start later may lie inside the one that covers an address. */
#define MAX_NESTED_SYMBOLS 16
#define MAX_UNPACKED_DWARF (2ULL << 30)

struct symbolizer {
    struct elf_file *debug_file;
    Elf *own, *debug;
    VEC(struct elf_symbol) symbols; /* by address, the best name last */
    struct source_lines *lines;
};

static void keep_symbol(void *context, const struct elf_symbol *symbol)
{
    struct symbolizer *symbolizer = context;
    if (symbol->is_defined && symbol->size)
        vec_push(&symbolizer->symbols, *symbol);
}

/* Of `malloc`, `__libc_malloc` and `__GI___libc_malloc`, people know the first. */
static size_t obscurity(const struct elf_symbol *symbol)
{
    return (size_t)!symbol->is_global << 20 | MIN(strspn(symbol->name, "_"), 2) << 16 |
           MIN(strcspn(symbol->name, "@"), 4096);
}

static int by_address(const void *left, const void *right)
{
    const struct elf_symbol *a = left, *b = right;
    if (a->address != b->address)
        return COMPARE(a->address, b->address);
    return obscurity(a) != obscurity(b) ? COMPARE(obscurity(b), obscurity(a)) : strcmp(b->name, a->name);
}

/* libdw unpacks every compressed section at once, to whatever size its header claims. */
static struct source_lines *open_lines(Elf *elf, const struct debug_search *search)
{
    uint64_t unpacked = 0;
    GElf_Shdr header;
    GElf_Chdr compression;
    for (Elf_Scn *section = NULL;
         elf && (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);)
        if (header.sh_flags & SHF_COMPRESSED && gelf_getchdr(section, &compression))
            unpacked += MIN(compression.ch_size, MAX_UNPACKED_DWARF);
    return unpacked < MAX_UNPACKED_DWARF ? source_lines_open(elf, search) : NULL;
}

struct symbolizer *symbolizer_open(const struct elf_file *file, const struct debug_search *search)
{
    struct symbolizer *symbolizer = must_alloc(sizeof(*symbolizer));
    symbolizer->own = file ? elf_file_begin(file) : NULL;
    symbolizer->lines = open_lines(symbolizer->own, search);
    if (!symbolizer->lines && (symbolizer->debug_file = debug_file_find(search, symbolizer->own))) {
        symbolizer->debug = elf_file_begin(symbolizer->debug_file);
        symbolizer->lines = open_lines(symbolizer->debug, search);
    }
    elf_visit_symbols(symbolizer->own, keep_symbol, symbolizer);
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
    elf_end(symbolizer->own);
    elf_end(symbolizer->debug);
    elf_file_close(symbolizer->debug_file);
    free(symbolizer);
}

/* Never the nearest symbol: in a stripped file that is somebody else's name. */
static const char *covering_symbol(const struct symbolizer *symbolizer, uint64_t address)
{
    size_t low = vec_count_up_to(&symbolizer->symbols, address, address);
    for (size_t i = low; i-- && low - i <= MAX_NESTED_SYMBOLS;)
        if (address - symbolizer->symbols.items[i].address < symbolizer->symbols.items[i].size)
            return symbolizer->symbols.items[i].name;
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
