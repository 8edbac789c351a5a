/* The files that an exec loads before any probe could fire: the program, or a script's interpreter, and its
 * loader. */
#pragma once

#include "binary/modules.h"

/* Queues them for probes, as thread `tid` would find them. Returns the program, or NULL. */
struct module_file *program_files_add(struct modules *modules, uint32_t tid, const char *path);
