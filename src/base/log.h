/* The tool's own messages, on stderr. An error names the operation, the object and the remedy. */
#pragma once

#include "base/memory.h"

void log_note(const char *format, ...) PRINTF_LIKE(1, 2);
void log_error(const char *format, ...) PRINTF_LIKE(1, 2);
/* Whether HEAPWARDEN_DEBUG is set. */
bool log_is_debugging(void);
