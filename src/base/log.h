/* The tool's own messages, on stderr. Each becomes one line that starts with the tool's name. It may quote a
 * target's text, since control characters are escaped. */
#pragma once

#include "base/memory.h"

void log_note(const char *format, ...) PRINTF_LIKE(1, 2);
/* An error names the operation, the object and the remedy. */
void log_error(const char *format, ...) PRINTF_LIKE(1, 2);
/* Whether HEAPWARDEN_DEBUG is set. */
bool log_is_debugging(void);
