/* The files that a command writes.
 *
 * Three rules hold for all of them. They are opened with the caller's rights (base/caller.h). None may be
 * the same file as an input or as another output. And opening one does not empty it, so that a command that
 * fails to start leaves the results of an earlier run as they were.
 *
 * The path `-` stands for stdout. Each function logs its own failure. */
#pragma once

#include <stdio.h>

#include "cli/options.h"

/* Whether each output that the options name is a file of its own. It opens nothing. */
bool outputs_are_distinct(const struct options *options);

/* `option` is the one that has named the path. Unless the stream `appends`, output_begin() must precede the
 * first write. */
FILE *output_open(const char *path, const char *option, bool appends);
/* Discards what the file held. Does nothing for NULL and for stdout. */
void output_begin(FILE *file);
/* Returns whether all was written. */
bool output_close(FILE *file, const char *path);
/* Whether an option's value, which may be NULL, is `-`. */
bool output_is_stdout(const char *path);
