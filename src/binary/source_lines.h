/* Source files, lines and inlined calls, from DWARF. This is the part of the symbolizer that uses libdw.
 *
 * In DWARF's terms, a unit is what was compiled from one source file, and an entry (a DIE) describes one
 * thing in it, such as a function or an inlined call. Entries form a tree. */
#pragma once

#include "binary/debug_files.h"

/* A line of a function. The strings are from malloc, or NULL if they are not known. */
struct source_place {
    char *function; /* demangled */
    char *file;
    uint32_t line;
};

typedef VEC(struct source_place) source_places;

struct source_lines;

/* NULL if `elf` is NULL or has no usable DWARF. Otherwise `elf` must outlive the result. */
struct source_lines *source_lines_open(Elf *elf, const struct debug_search *search);
/* Accepts NULL. */
void source_lines_close(struct source_lines *lines);
/* Appends a place for each function that the address is in, innermost first: the inlined ones, then the one
 * that holds them. Appends none if no unit covers the address. */
void source_lines_lookup(struct source_lines *lines, uint64_t address, source_places *places);
