/* Names, files and lines for the addresses of one module. A symbolizer belongs to one thread. */
#pragma once

#include "binary/source_lines.h"

struct symbolizer;

/* `file` may be NULL, and must otherwise outlive the symbolizer. */
struct symbolizer *symbolizer_open(const struct elf_file *file, const struct debug_search *search);
void symbolizer_close(struct symbolizer *symbolizer);
/* Innermost first: inlined functions, then the one that holds them. */
source_places symbolizer_lookup(struct symbolizer *symbolizer, uint64_t address, bool is_data);
void source_places_free(source_places *places);
