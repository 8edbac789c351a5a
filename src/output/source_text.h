/* The text of a source line, where its file is at hand. */
#pragma once

#include "model/stack.h"

/* Trimmed, from malloc; or NULL. A target names the path and we may be root, so only files that are named
 * like source are read. */
char *source_text_of(const struct stack_line *line);
