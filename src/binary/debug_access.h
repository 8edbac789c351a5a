/* Which files the parsing helper is given when it asks for a debug file.
 *
 * The helper cannot open files, so it sends the tracer a path. That path comes from a target's file, and a
 * hostile file may even have taken the helper over. The tracer therefore decides by itself:
 *
 * - The path must lie where debug files are kept: under SYSTEM_DEBUG_DIRECTORY, beside the module, in
 * `.debug` beside it, or under a directory that the user has given with --debug-dir.
 * - Except under --debug-dir, the file must be one that the module's owner may read, since the owner has
 * chosen what the module names. Where that is root, it must be one that everybody may read.
 * - It must be an ELF file, and no core dump. */
#pragma once

#include "base/memory.h"

/* The module that the helper is being asked about. */
struct debug_access {
    int module_fd;
    const char *module_path;
    int root;                            /* of the target, or -1 for ours */
    const string_vec *given_directories; /* may be NULL */
};

/* Each returns a descriptor, or -1 if the file is missing or is refused. */
int debug_access_open_in_root(const struct debug_access *access, const char *path);
/* A path that starts with GIVEN_DIRECTORY is tried under each of `given_directories`. */
int debug_access_open_on_host(const struct debug_access *access, const char *path);
