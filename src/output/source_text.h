/* The text of a source line, for a report to quote. The catalog's `sources` decide which files may
 * be read. */
#pragma once

#include "model/stack.h"

/* Trimmed and cut to a length that fits a report, from malloc; NULL if the line cannot be had. `pid` is the
 * process that ran the line, or 0 if it may have been any. */
char *source_text_of(const struct catalog *catalog, uint32_t pid, const struct stack_line *line);
