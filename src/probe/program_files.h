/* The files that an exec loads before any probe could fire: the program, or a script's interpreter, and its
 * loader. */
#pragma once

#include "binary/modules.h"

/* Queues them for probes, as thread `tid` would find them. Returns the program, or NULL. */
struct module_file *program_files_add(struct modules *modules, uint32_t tid, const char *path);
/* The same for execveat(). `directory` is a descriptor of the thread's, or AT_FDCWD. */
struct module_file *program_files_add_at(struct modules *modules, uint32_t tid, int directory,
                                         const char *path);
/* The program that the thread is running, or NULL. It is not queued. */
struct module_file *program_file_of(struct modules *modules, uint32_t tid);
/* For a kernel that cannot pause a load: queues the libraries that the program, which may be NULL, is likely
 * to load. The last two are as LD_PRELOAD and LD_LIBRARY_PATH. */
void program_files_foresee(struct modules *modules, uint32_t tid, struct module_file *program,
                           const char *preloads, const char *directories);
