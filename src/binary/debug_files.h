/* Finding separate debug files. A name that comes from a target is opened only inside the target's root,
 * and a file counts only if it has the module's identity. */
#pragma once

#include "binary/elf_file.h"

#define SYSTEM_DEBUG_DIRECTORY "/usr/lib/debug"

/* Where to look for a module's debug file. */
struct debug_search {
    const char *path;     /* of the module */
    const char *identity; /* the debug file must have the same */
    bool has_build_id;
    int root;                      /* the target's root directory, or -1 for ours */
    const string_vec *directories; /* may be NULL */
    bool may_download;
    /* For a process that cannot open files. `root` is the one above, or -1. May be NULL. */
    int (*open)(int root, const char *path);
};

/* NULL if there is none. `own` is the module itself, or NULL. */
struct elf_file *debug_file_find(const struct debug_search *search, Elf *own);
/* The descriptor of the file that several debug files share, or -1. */
int debug_file_find_shared(const struct debug_search *search, const char *path, const char *build_id);
