/* The survey is binary_open()'s working state: the symbols that it has kept of a file, and the probes that
 * are wanted so far. It lasts only for that call, and the names belong to the Elf handle that is open
 * meanwhile. */
#pragma once

#include "binary/wanted_probe.h"

/* The longest prefix or name of an allocator's function, with its NUL. */
#define MAX_NAME 128

struct survey {
    struct binary *binary;
    struct probe_policy policy;
    VEC(struct elf_symbol) symbols; /* defined ones only */
    struct map by_name;             /* from a name's hash to its index in `symbols`, plus one */
    wanted_vec wanted;
    bool imports_new; /* it takes an operator new from another file */
    bool is_libc;     /* it has libc's code: it is libc, a part of that, or a static program */
};

/* Keeps a defined symbol, unless it is the same as the one that its name finds already. */
void survey_add(struct survey *survey, const struct elf_symbol *symbol);
/* Frees what the survey holds, but not its binary. */
void survey_free(struct survey *survey);

/* The symbol named PREFIX + NAME, or NULL. Of several it is the first global one, or else the first. */
const struct elf_symbol *survey_find(const struct survey *survey, const char *prefix, const char *name);
/* Whether the symbol, which may be NULL, is a function whose code is in the file. */
bool survey_is_function(const struct survey *survey, const struct elf_symbol *symbol);
/* Whether the file's soname starts so. False if `start` is NULL. */
bool survey_has_soname(const struct survey *survey, const char *start);

static inline struct function function_of_symbol(const struct elf_symbol *symbol)
{
    return (struct function){symbol->address, symbol->size};
}
