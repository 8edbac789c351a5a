/* Tells from its command line what an interpreter runs. */
#pragma once

#include "base/memory.h"

/* Whether the file at this path has the name of a known interpreter, such as python3.12 or node. */
bool is_interpreter_name(const char *program);
/* Returns the script, the module or the inline code, from malloc, or "" if there is none. `arguments` is in
 * the form of /proc/PID/cmdline, and may be cut off anywhere. */
char *script_name(const char *arguments, size_t size);
