/* Names, files and lines for the addresses of one module. A symbolizer belongs to one thread. */
#pragma once

#include "binary/elf_file.h"

struct source_place {
    char *function; /* demangled; NULL if no symbol covers the address */
    char *file;
    uint32_t line;
};

typedef VEC(struct source_place) source_places;

/* Where to look for a module's debug file. */
struct debug_search {
    const char *path;     /* of the module */
    const char *identity; /* the debug file must have the same */
    bool has_build_id;
    int root;                      /* the target's root directory, or -1 for ours */
    const string_vec *directories; /* may be NULL */
    bool may_download;
};

struct symbolizer;

/* `file` may be NULL, and must otherwise outlive the symbolizer. */
struct symbolizer *symbolizer_open(const struct elf_file *file, const struct debug_search *search);
void symbolizer_close(struct symbolizer *symbolizer);
/* Innermost first: inlined functions, then the one that holds them. */
source_places symbolizer_lookup(struct symbolizer *symbolizer, uint64_t address, bool is_data);
void source_places_free(source_places *places);

/* In debug_files.c. NULL if there is none. `own` is the module itself, or NULL. */
struct elf_file *debug_file_find(const struct debug_search *search, Elf *own);
/* The descriptor of the file that several debug files share, or -1. */
int debug_file_find_shared(const struct debug_search *search, const char *path, const char *build_id);

/* In demangle.c. From malloc. */
char *demangle(const char *name);
