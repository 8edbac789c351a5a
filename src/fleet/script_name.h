/* What an interpreter runs, by its command line. */
#pragma once

#include "base/memory.h"

bool is_interpreter_name(const char *program);
/* The script, the module or the inline code, from the text of /proc/PID/cmdline. From malloc; "" if none. */
char *script_name(const char *arguments, size_t size);
