/* Inside the symbolizer: files, lines and inlined calls, from DWARF. */
#pragma once

#include "binary/debug_files.h"

struct source_place {
    char *function; /* demangled; NULL if no symbol covers the address */
    char *file;
    uint32_t line;
};

typedef VEC(struct source_place) source_places;

struct source_lines;

/* NULL if the file has no usable DWARF. */
struct source_lines *source_lines_open(Elf *elf, const struct debug_search *search);
void source_lines_close(struct source_lines *lines);
void source_lines_lookup(struct source_lines *lines, uint64_t address, source_places *places);
