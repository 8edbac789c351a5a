/* Names, files and lines for the addresses of one module. They come from the symbol tables and the DWARF of
 * the module and of its separate debug file. A symbolizer belongs to one thread. */
#pragma once

#include "binary/source_lines.h"

struct symbolizer;

/* `file` is the module, and must outlive the symbolizer. It may be NULL, and then only a debug file is read.
 * This never fails: without anything to read, every lookup is empty. */
struct symbolizer *symbolizer_open(const struct elf_file *file, const struct debug_search *search);
/* Accepts NULL. */
void symbolizer_close(struct symbolizer *symbolizer);
/* Innermost first: inlined functions, then the one that holds them. With `is_data`, the variable at the
 * address. Empty if nothing is known of it. */
source_places symbolizer_lookup(struct symbolizer *symbolizer, uint64_t address, bool is_data);
void source_places_free(source_places *places);
