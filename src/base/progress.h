/* A line on stderr that shows how far some long work has come. Each new text replaces the one before. */
#pragma once

#include "base/memory.h"

/* Whether stderr is a terminal that is ours to write to: we are in its foreground, and no editor or prompt
 * has taken it over. Ask this before progress_show(), which does not check. */
bool progress_is_visible(void);
void progress_show(const char *format, ...) PRINTF_LIKE(1, 2);
/* Erases the line, if there is one. Call it before any other output. */
void progress_clear(void);
