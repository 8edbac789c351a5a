/* Finding the separate files that hold a module's debug information.
 *
 * A module is a program or a shared library. Its identity is its build ID in hex or, if it has none, a hash
 * of its contents. Its debug file is found by that ID, by its name, or by the name in its .gnu_debuglink
 * section, and counts only if it belongs to this very build. A path that comes from a target is opened only
 * inside the target's root directory. */
#pragma once

#include "binary/elf_file.h"

#define SYSTEM_DEBUG_DIRECTORY "/usr/lib/debug"
/* Beside a module. */
#define LOCAL_DEBUG_DIRECTORY ".debug/"

/* Returns a descriptor or -1, as file_open_regular() does. */
typedef int debug_file_opener(int root, const char *path);

/* Where to look for a module's debug file. */
struct debug_search {
    const char *path;     /* of the module */
    const char *identity; /* the debug file must have the same */
    bool has_build_id;
    int root;                      /* the target's root directory, or -1 for ours */
    const string_vec *directories; /* of --debug-dir, which come first; may be NULL */
    bool may_download;             /* from the servers of DEBUGINFOD_URLS */
    debug_file_opener *open;       /* NULL for file_open_regular() */
};

/* The module's debug file, or NULL. `module` is NULL if the module's own file is not at hand, as in a replay:
 * then only `directories` and the servers are tried. */
struct elf_file *debug_file_find(const struct debug_search *search, Elf *module);
/* dwz moves what several debug files have in common into a shared file, which they name by its path and build
 * ID. Returns a descriptor of that file if it has this ID, or -1. */
int debug_file_find_shared(const struct debug_search *search, const char *path, const char *build_id);
