#include "binary/source_lines.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <string.h>

#include "base/files.h"
#include "base/map.h"
#include "base/text.h"
#include "binary/demangle.h"

#define MAX_NESTING 64

struct code_range {
    uint64_t start, end;
    Dwarf_Off entry;
};

typedef VEC(struct code_range) range_vec;

/* Indexed by our own means: clang writes no .debug_aranges, and libdw searches a whole unit each time. */
struct source_lines {
    Dwarf *dwarf, *shared;
    Elf *shared_elf;
    int shared_fd;
    range_vec units;
    struct map functions_of_unit;
};

static int by_start(const void *a, const void *b)
{
    return COMPARE(((const struct code_range *)a)->start, ((const struct code_range *)b)->start);
}

static void add_ranges(range_vec *ranges, Dwarf_Die *entry)
{
    Dwarf_Addr base, start, end;
    /* The linker moves the ranges of discarded code to 0 or 1. */
    for (ptrdiff_t at = 0; (at = dwarf_ranges(entry, at, &base, &start, &end)) > 0;)
        if (start > 1 && end > start)
            vec_push(ranges, (struct code_range){start, end, dwarf_dieoffset(entry)});
}

static bool find_entry(struct source_lines *lines, const range_vec *ranges, uint64_t address,
                       Dwarf_Die *entry)
{
    size_t low = vec_count_up_to(ranges, start, address);
    return low && address < ranges->items[low - 1].end &&
           dwarf_offdie(lines->dwarf, ranges->items[low - 1].entry, entry);
}

/* libdw reads past the end of a string section that has no terminator. By now it has unpacked them. */
static bool has_whole_strings(Elf *elf)
{
    size_t names = 0;
    GElf_Shdr header;
    elf_getshdrstrndx(elf, &names);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
        const char *name = elf_strptr(elf, names, header.sh_name);
        Elf_Data *data = name && strstr(name, "debug_") && strstr(name, "_str") && !strstr(name, "_offsets")
                             ? elf_getdata(section, NULL)
                             : NULL;
        if (data && data->d_buf && data->d_size && ((const char *)data->d_buf)[data->d_size - 1])
            return false;
    }
    return true;
}

/* Left to itself, libdw would open whatever path the file names. */
static bool open_shared_part(struct source_lines *lines, const struct debug_search *search)
{
    const char *path;
    const void *id;
    ssize_t length = dwelf_dwarf_gnu_debugaltlink(lines->dwarf, &path, &id);
    if (length <= 0)
        return !length;
    char *hex = text_hex(id, (size_t)length);
    lines->shared_fd = debug_file_find_shared(search, path, hex);
    free(hex);
    lines->shared_elf = lines->shared_fd < 0 ? NULL : elf_begin(lines->shared_fd, ELF_C_READ, NULL);
    lines->shared = lines->shared_elf ? dwarf_begin_elf(lines->shared_elf, DWARF_C_READ, NULL) : NULL;
    if (!lines->shared || !has_whole_strings(lines->shared_elf) ||
        dwelf_dwarf_gnu_debugaltlink(lines->shared, &path, &id))
        return false;
    dwarf_setalt(lines->dwarf, lines->shared);
    return true;
}

struct source_lines *source_lines_open(Elf *elf, const struct debug_search *search)
{
    struct source_lines *lines = must_alloc(sizeof(*lines));
    lines->shared_fd = -1;
    lines->dwarf = elf ? dwarf_begin_elf(elf, DWARF_C_READ, NULL) : NULL;
    if (lines->dwarf && has_whole_strings(elf) && open_shared_part(lines, search)) {
        Dwarf_Die unit;
        size_t header_size;
        for (Dwarf_Off at = 0, next;
             !dwarf_nextcu(lines->dwarf, at, &next, &header_size, NULL, NULL, NULL) && next > at; at = next)
            if (dwarf_offdie(lines->dwarf, at + header_size, &unit) &&
                dwarf_tag(&unit) == DW_TAG_compile_unit && !dwarf_hasattr(&unit, DW_AT_GNU_dwo_name))
                add_ranges(&lines->units, &unit);
    }
    vec_sort(&lines->units, by_start);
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
    struct map_entry *entry = map_put(&lines->functions_of_unit, dwarf_dieoffset(unit) + 1);
    if (!entry->pointer) {
        range_vec *functions = entry->pointer = must_alloc(sizeof(*functions));
        collect_functions(unit, functions, 0);
        vec_sort(functions, by_start);
    }
    return entry->pointer;
}

static bool enter_scope(Dwarf_Die *scope, uint64_t address)
{
    Dwarf_Die child;
    if (dwarf_child(scope, &child))
        return false;
    do {
        int tag = dwarf_tag(&child);
        if ((tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block) &&
            dwarf_haspc(&child, address) > 0) {
            *scope = child;
            return true;
        }
    } while (!dwarf_siblingof(&child, &child));
    return false;
}

static char *function_name(Dwarf_Die *entry)
{
    Dwarf_Attribute attribute;
    const char *name = dwarf_formstring(dwarf_attr_integrate(entry, DW_AT_linkage_name, &attribute));
    if (!name || !text_starts_with(name, "_Z"))
        name = dwarf_formstring(dwarf_attr_integrate(entry, DW_AT_name, &attribute));
    return name ? demangle(name) : NULL;
}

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

void source_lines_lookup(struct source_lines *lines, uint64_t address, source_places *places)
{
    Dwarf_Die unit, scope, chain[MAX_NESTING];
    size_t length = 0;
    if (!find_entry(lines, &lines->units, address, &unit))
        return;
    if (find_entry(lines, functions_of(lines, &unit), address, &scope)) {
        chain[length++] = scope;
        for (int depth = 1; depth < MAX_NESTING && enter_scope(&scope, address); depth++)
            if (dwarf_tag(&scope) == DW_TAG_inlined_subroutine)
                chain[length++] = scope;
    }

    Dwarf_Line *row = dwarf_getsrc_die(&unit, address);
    const char *file = row ? dwarf_linesrc(row, NULL, NULL) : NULL;
    int line = 0;
    dwarf_lineno(row, &line);
    struct source_place place = {.file = file ? must_copy(file) : NULL, .line = (uint32_t)line};
    while (length > 1) {
        place.function = function_name(&chain[--length]);
        vec_push(places, place);
        place = place_of_call(&unit, &chain[length]);
    }
    place.function = length ? function_name(&chain[0]) : NULL;
    vec_push(places, place);
}
