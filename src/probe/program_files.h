/* Finds the files that a program is about to run, so that they can be probed before it does.
 *
 * An exec loads two files before any probe could fire: the program, or a script's interpreter, and its
 * loader. Paths are resolved as the thread would resolve them, inside its own root. To *queue* a file is to
 * put it among those that probes_add_new_files() will probe. Every file belongs to `modules`. */
#pragma once

#include "binary/modules.h"

/* Queues the two files for an exec of `path` by the thread. Returns the program, or NULL if it cannot be
 * opened. */
struct module_file *program_files_add(struct modules *modules, uint32_t tid, const char *path);
/* The same for execveat(). `directory` is a descriptor of the thread's, or AT_FDCWD. */
struct module_file *program_files_add_at(struct modules *modules, uint32_t tid, int directory,
                                         const char *path);
/* Returns the program that the thread is running, or NULL. It is not queued. */
struct module_file *program_file_of(struct modules *modules, uint32_t tid);
/* For a kernel that cannot pause a load: queues the libraries that the program, which may be NULL, is likely
 * to load. `preloads` and `directories` are the values of LD_PRELOAD and LD_LIBRARY_PATH. */
void program_files_add_likely_libraries(struct modules *modules, uint32_t tid, struct module_file *program,
                                        const char *preloads, const char *directories);
