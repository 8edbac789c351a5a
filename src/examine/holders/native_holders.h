/* Proposes the holders that are variables of C, C++ or Rust: each global by its symbol, and each frame of a
 * thread by its function. */
#pragma once

#include "examine/holders/candidates.h"

void propose_native_holders(struct proposals *proposals);
/* Returns the name of a root that is not Python's, which the caller frees. */
char *native_path_of(struct graph *graph, const struct root *root);
