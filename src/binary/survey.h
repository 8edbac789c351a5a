/* Inside binary_open(): what one pass over a file's symbols keeps. */
#pragma once

#include "binary/wanted_probe.h"

#define MAX_NAME 128

/* Names belong to the open Elf. */
struct survey {
    struct binary *binary;
    struct probe_policy policy;
    VEC(struct elf_symbol) symbols;
    struct map by_name; /* index + 1 */
    wanted_vec wanted;
    bool imports_new;
    bool is_libc;
};

const struct elf_symbol *survey_find(const struct survey *survey, const char *prefix, const char *name);
bool survey_is_function(const struct survey *survey, const struct elf_symbol *symbol);
bool survey_has_soname(const struct survey *survey, const char *start);
