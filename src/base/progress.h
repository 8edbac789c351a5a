/* One line on stderr that is drawn again and again, while long work goes on. */
#pragma once

#include "base/memory.h"

/* Whether stderr is a terminal that is ours to write to: we are in its foreground, and no editor or prompt
 * has taken it over. */
bool progress_is_visible(void);
void progress_show(const char *format, ...) PRINTF_LIKE(1, 2);
/* Before any other output. */
void progress_clear(void);
