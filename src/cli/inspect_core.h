/* inspect --core. */
#pragma once

#include "cli/options.h"

/* Returns the exit status. */
int inspect_core(const struct options *options);
