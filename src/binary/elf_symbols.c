#include "binary/elf_symbols.h"

#include <string.h>

#include "arch/processor.h"

#define MAX_SECTION_SIZE (1ULL << 30)
/* A real file has no more than these. A hostile one must not have us read thousands. */
#define MAX_SYMBOL_TABLES 2
#define MAX_RELOCATION_TABLES 4
#define NAMES_FETCHED_AHEAD 8

/* A zeroed one is empty. */
struct symbol_table {
    const Elf64_Sym *symbols;
    size_t count;
    const char *names;
    size_t names_size; /* up to the last NUL, so any name that starts below this is terminated */
};

Elf_Data *elf_section_data(Elf_Scn *section)
{
    GElf_Shdr header;
    if (!section || !gelf_getshdr(section, &header) || header.sh_size > MAX_SECTION_SIZE)
        return NULL;
    Elf_Data *data = elf_getdata(section, NULL);
    return data && data->d_buf ? data : NULL;
}

/* Empty if the section is no symbol table, or is damaged. */
static struct symbol_table open_symbol_table(Elf *elf, Elf_Scn *section)
{
    const struct symbol_table empty = {0};
    GElf_Shdr header;
    if (!section || !gelf_getshdr(section, &header))
        return empty;
    if (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM)
        return empty;
    Elf_Data *symbols = elf_section_data(section);
    Elf_Data *names = elf_section_data(elf_getscn(elf, header.sh_link));
    if (!symbols || symbols->d_type != ELF_T_SYM || !names)
        return empty;
    const char *last_nul = memrchr(names->d_buf, 0, names->d_size);
    if (!last_nul)
        return empty;
    return (struct symbol_table){.symbols = symbols->d_buf,
                                 .count = symbols->d_size / sizeof(Elf64_Sym),
                                 .names = names->d_buf,
                                 .names_size = (size_t)(last_nul - (const char *)names->d_buf)};
}

/* Returns false for a symbol that is not visited, or an index that is out of range. */
static bool read_symbol(const struct symbol_table *table, size_t index, struct elf_symbol *symbol)
{
    if (index >= table->count)
        return false;
    const Elf64_Sym *raw = &table->symbols[index];
    if (!raw->st_name || raw->st_name >= table->names_size)
        return false;
    unsigned type = ELF64_ST_TYPE(raw->st_info);
    if (type != STT_FUNC && type != STT_OBJECT && type != STT_NOTYPE)
        return false;
    bool is_global = ELF64_ST_BIND(raw->st_info) != STB_LOCAL;
    *symbol = (struct elf_symbol){
        .name = table->names + raw->st_name,
        .address = raw->st_value,
        .size = raw->st_size,
        .is_function = type == STT_FUNC,
        .is_defined = raw->st_shndx != SHN_UNDEF,
        .is_global = is_global,
        .is_exported = is_global && ELF64_ST_VISIBILITY(raw->st_other) != STV_HIDDEN,
    };
    return true;
}

/* The names are in another order than the symbols, and may be many megabytes, so each would miss
 * the cache. */
static void prefetch_name(const struct symbol_table *table, size_t index)
{
    size_t name = table->symbols[MIN(index, table->count - 1)].st_name;
    __builtin_prefetch(table->names + MIN(name, table->names_size));
}

void elf_visit_symbols(Elf *elf, elf_symbol_visitor *visit, void *context)
{
    size_t tables = 0;
    for (Elf_Scn *section = elf_nextscn(elf, NULL); section && tables < MAX_SYMBOL_TABLES;
         section = elf_nextscn(elf, section)) {
        struct symbol_table table = open_symbol_table(elf, section);
        if (table.count)
            tables++;
        for (size_t i = 0; i < table.count; i++) {
            struct elf_symbol symbol;
            prefetch_name(&table, i + NAMES_FETCHED_AHEAD);
            if (read_symbol(&table, i, &symbol))
                visit(context, &symbol);
        }
    }
}

static bool fills_slot(const GElf_Rela *relocation)
{
    uint64_t type = GELF_R_TYPE(relocation->r_info);
    return type == processor->slot_relocations[0] || type == processor->slot_relocations[1];
}

static void visit_slots_of(Elf_Data *relocations, const struct symbol_table *table, elf_slot_visitor *visit,
                           void *context)
{
    GElf_Rela relocation;
    struct elf_symbol symbol;
    for (int i = 0; relocations && gelf_getrela(relocations, i, &relocation); i++)
        if (fills_slot(&relocation) && read_symbol(table, GELF_R_SYM(relocation.r_info), &symbol))
            visit(context, relocation.r_offset, &symbol);
}

void elf_visit_slots(Elf *elf, elf_slot_visitor *visit, void *context)
{
    size_t tables = 0;
    for (Elf_Scn *section = elf_nextscn(elf, NULL); section && tables < MAX_RELOCATION_TABLES;
         section = elf_nextscn(elf, section)) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header))
            return;
        bool is_for_loader = header.sh_type == SHT_RELA && header.sh_flags & SHF_ALLOC;
        if (!is_for_loader)
            continue;
        tables++;
        struct symbol_table table = open_symbol_table(elf, elf_getscn(elf, header.sh_link));
        visit_slots_of(elf_section_data(section), &table, visit, context);
    }
}
