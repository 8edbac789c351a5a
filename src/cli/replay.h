/* Recordings through a reporter, and perhaps into an export. */
#pragma once

#include "cli/reporter.h"
#include "output/export.h"

/* Reads the files among the options' operands. `format` may be NULL; otherwise it is written to `path`,
 * which `option` named. Returns the exit status. */
int replay(const struct options *options, const struct export_format *format, const char *path,
           const char *option);
