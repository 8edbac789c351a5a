#include "binary/source_lines.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <string.h>

#include "base/files.h"
#include "base/map.h"
#include "base/text.h"
#include "binary/demangle.h"

#define MAX_NESTING 64
/* The linker moves the ranges of code that it has discarded to address 0 or 1. */
#define LAST_DISCARDED_ADDRESS 1

struct code_range {
    uint64_t start, end;
    Dwarf_Off entry;
};

typedef VEC(struct code_range) range_vec;

/* We index the ranges ourselves: clang writes no .debug_aranges, and libdw searches a whole unit
 * each time. */
struct source_lines {
    Dwarf *dwarf;
    range_vec units;              /* sorted */
    struct map functions_of_unit; /* a sorted range_vec for each unit that has been looked into */
    /* The file that it shares with others, if dwz has made one. */
    int shared_fd;
    Elf *shared_elf;
    Dwarf *shared;
};

static int by_start(const void *a, const void *b)
{
    return COMPARE(((const struct code_range *)a)->start, ((const struct code_range *)b)->start);
}

static void add_ranges(range_vec *ranges, Dwarf_Die *entry)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(entry, at, &base, &start, &end)) > 0;)
        if (start > LAST_DISCARDED_ADDRESS && end > start)
            vec_push(ranges, (struct code_range){start, end, dwarf_dieoffset(entry)});
}

static bool find_entry(struct source_lines *lines, const range_vec *ranges, uint64_t address,
                       Dwarf_Die *entry)
{
    size_t starting_below = vec_count_up_to(ranges, start, address);
    if (!starting_below)
        return false;
    const struct code_range *range = &ranges->items[starting_below - 1];
    return address < range->end && dwarf_offdie(lines->dwarf, range->entry, entry);
}

/* .debug_str and .debug_line_str, under any prefix or suffix. .debug_str_offsets holds numbers. */
static bool is_string_section(const char *name)
{
    return strstr(name, "debug_") && strstr(name, "_str") && !strstr(name, "_offsets");
}

static bool lacks_final_nul(const Elf_Data *data)
{
    if (!data || !data->d_buf || !data->d_size)
        return false;
    return ((const char *)data->d_buf)[data->d_size - 1] != 0;
}

/* libdw reads past the end of a string section that has no terminator. This is to be called after
 * dwarf_begin_elf(), which decompresses the sections. */
static bool has_terminated_strings(Elf *elf)
{
    size_t section_names = 0;
    GElf_Shdr header;
    elf_getshdrstrndx(elf, &section_names);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
        const char *name = elf_strptr(elf, section_names, header.sh_name);
        if (name && is_string_section(name) && lacks_final_nul(elf_getdata(section, NULL)))
            return false;
    }
    return true;
}

static bool names_shared_file(Dwarf *dwarf)
{
    const char *path;
    const void *id;
    return dwelf_dwarf_gnu_debugaltlink(dwarf, &path, &id) != 0;
}

/* Left to itself, libdw would open whatever path the file names. So we find the shared file for it, and use
 * no DWARF whose shared file is missing or names yet another. */
static bool open_shared_file(struct source_lines *lines, const struct debug_search *search)
{
    const char *path;
    const void *id;
    ssize_t id_length = dwelf_dwarf_gnu_debugaltlink(lines->dwarf, &path, &id);
    if (id_length <= 0)
        return false;
    char *hex = text_hex(id, (size_t)id_length);
    lines->shared_fd = debug_file_find_shared(search, path, hex);
    free(hex);
    if (lines->shared_fd >= 0)
        lines->shared_elf = elf_begin(lines->shared_fd, ELF_C_READ, NULL);
    if (lines->shared_elf)
        lines->shared = dwarf_begin_elf(lines->shared_elf, DWARF_C_READ, NULL);
    if (!lines->shared || !has_terminated_strings(lines->shared_elf) || names_shared_file(lines->shared))
        return false;
    dwarf_setalt(lines->dwarf, lines->shared);
    return true;
}

static bool open_dwarf(struct source_lines *lines, Elf *elf, const struct debug_search *search)
{
    lines->dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL);
    if (!lines->dwarf || !has_terminated_strings(elf))
        return false;
    return !names_shared_file(lines->dwarf) || open_shared_file(lines, search);
}

/* A unit of split DWARF names a .dwo file, which libdw would open by itself. */
static bool is_self_contained_unit(Dwarf_Die *unit)
{
    return dwarf_tag(unit) == DW_TAG_compile_unit && !dwarf_hasattr(unit, DW_AT_GNU_dwo_name);
}

static void index_units(struct source_lines *lines)
{
    Dwarf_Off at = 0, next;
    size_t header_size;
    while (!dwarf_nextcu(lines->dwarf, at, &next, &header_size, NULL, NULL, NULL) && next > at) {
        Dwarf_Die unit;
        if (dwarf_offdie(lines->dwarf, at + header_size, &unit) && is_self_contained_unit(&unit))
            add_ranges(&lines->units, &unit);
        at = next;
    }
    vec_sort(&lines->units, by_start);
}

struct source_lines *source_lines_open(Elf *elf, const struct debug_search *search)
{
    struct source_lines *lines = must_alloc(sizeof(*lines));
    lines->shared_fd = -1;
    if (elf && open_dwarf(lines, elf, search))
        index_units(lines);
    if (lines->units.count)
        return lines;
    source_lines_close(lines);
    return NULL;
}

void source_lines_close(struct source_lines *lines)
{
    if (!lines)
        return;
    map_each(entry, &lines->functions_of_unit)
        vec_free((range_vec *)entry->pointer);
    map_free_with_values(&lines->functions_of_unit);
    vec_free(&lines->units);
    dwarf_end(lines->dwarf);
    dwarf_end(lines->shared);
    elf_end(lines->shared_elf);
    file_close(lines->shared_fd);
    free(lines);
}

static void collect_functions(Dwarf_Die *parent, range_vec *functions, int depth)
{
    Dwarf_Die child;
    if (depth > MAX_NESTING || dwarf_child(parent, &child))
        return;
    do {
        int tag = dwarf_tag(&child);
        if (tag == DW_TAG_subprogram)
            add_ranges(functions, &child);
        if (tag != DW_TAG_inlined_subroutine)
            collect_functions(&child, functions, depth + 1);
    } while (!dwarf_siblingof(&child, &child));
}

static const range_vec *functions_of(struct source_lines *lines, Dwarf_Die *unit)
{
    uint64_t nonzero_key = dwarf_dieoffset(unit) + 1;
    struct map_entry *entry = map_put(&lines->functions_of_unit, nonzero_key);
    if (!entry->pointer) {
        range_vec *functions = entry->pointer = must_alloc(sizeof(*functions));
        collect_functions(unit, functions, 0);
        vec_sort(functions, by_start);
    }
    return entry->pointer;
}

/* Moves `scope` to the block or inlined call directly inside it that has the address, if there is one. */
static bool enter_scope(Dwarf_Die *scope, uint64_t address)
{
    Dwarf_Die child;
    if (dwarf_child(scope, &child))
        return false;
    do {
        int tag = dwarf_tag(&child);
        bool is_scope = tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block;
        if (is_scope && dwarf_haspc(&child, address) > 0) {
            *scope = child;
            return true;
        }
    } while (!dwarf_siblingof(&child, &child));
    return false;
}

/* Only a mangled name has the namespace, the class and the parameters. */
static char *function_name(Dwarf_Die *entry)
{
    Dwarf_Attribute attribute;
    const char *name = dwarf_formstring(dwarf_attr_integrate(entry, DW_AT_linkage_name, &attribute));
    if (!name || !name_is_mangled(name))
        name = dwarf_formstring(dwarf_attr_integrate(entry, DW_AT_name, &attribute));
    return name ? demangle(name) : NULL;
}

/* The file and line at which an inlined function was called. */
static struct source_place place_of_call(Dwarf_Die *unit, Dwarf_Die *inlined)
{
    Dwarf_Attribute attribute;
    Dwarf_Word index = 0, line = 0;
    Dwarf_Files *files;
    const char *file = NULL;
    dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &attribute), &line);
    if (!dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &index) &&
        !dwarf_getsrcfiles(unit, &files, NULL))
        file = dwarf_filesrc(files, index, NULL, NULL);
    return (struct source_place){.file = file ? must_copy(file) : NULL, .line = (uint32_t)line};
}

/* The file and line that the unit's line table has for the address. */
static struct source_place place_of_address(Dwarf_Die *unit, uint64_t address)
{
    Dwarf_Line *row = dwarf_getsrc_die(unit, address);
    const char *file = row ? dwarf_linesrc(row, NULL, NULL) : NULL;
    int line = 0;
    dwarf_lineno(row, &line);
    return (struct source_place){.file = file ? must_copy(file) : NULL, .line = (uint32_t)line};
}

/* Fills `chain` with the function that has the address, then each call inlined into the one before. Returns
 * how many there are. */
static size_t find_call_chain(struct source_lines *lines, Dwarf_Die *unit, uint64_t address,
                              Dwarf_Die chain[MAX_NESTING])
{
    Dwarf_Die scope;
    size_t length = 0;
    if (!find_entry(lines, functions_of(lines, unit), address, &scope))
        return 0;
    chain[length++] = scope;
    for (int depth = 1; depth < MAX_NESTING && enter_scope(&scope, address); depth++)
        if (dwarf_tag(&scope) == DW_TAG_inlined_subroutine)
            chain[length++] = scope;
    return length;
}

/* The line table gives the line of the innermost function. Each function further out is at the line from
 * which it has called the one before. */
void source_lines_lookup(struct source_lines *lines, uint64_t address, source_places *places)
{
    Dwarf_Die unit, chain[MAX_NESTING];
    if (!find_entry(lines, &lines->units, address, &unit))
        return;
    size_t length = find_call_chain(lines, &unit, address, chain);
    struct source_place place = place_of_address(&unit, address);
    for (size_t depth = length; depth > 1; depth--) {
        Dwarf_Die *inlined = &chain[depth - 1];
        place.function = function_name(inlined);
        vec_push(places, place);
        place = place_of_call(&unit, inlined);
    }
    if (length)
        place.function = function_name(&chain[0]);
    vec_push(places, place);
}
