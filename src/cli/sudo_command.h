/* The command line that repeats this one as root.
 *
 * sudo replaces PATH. It would not find a heapwarden that pip has installed, and `run` would start the
 * system's python in place of a virtual environment's. So the line has both with their paths. */
#pragma once

#include "cli/options.h"

/* Logs the line, quoted for a shell. */
void sudo_command_suggest(const struct options *options);
