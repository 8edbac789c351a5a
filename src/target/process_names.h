/* The names by which a user knows a process. The kernel's name for it is cut to 15 bytes, is that of the
 * interpreter for every script, and is changed by libraries: PyTorch makes it `pt_main_thread`. */
#pragma once

#include "base/memory.h"

/* If the process is an interpreter, returns the file name of its script or the module that it runs, or for
 * inline code the interpreter's own name. Otherwise returns NULL. From malloc. */
char *process_script(uint32_t pid);
/* Lists the live processes whose program or script has that name or path, without those that descend from one
 * of them. Our own process and its ancestors are left out. The caller frees the vector. */
u32_vec processes_named(const char *name);
