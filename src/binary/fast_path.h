/* One trap for an allocation, in place of a trap and a return probe.
 *
 * On an allocator's fast path there is often a branch at which the size is still in one register and the
 * result already in another. A probe there sees the whole call. Every other path gets a late entry, where
 * it parts from the fast one, and then a return probe or an exit. */
#pragma once

#include "binary/wanted_probe.h"

/* Empty unless every path that returns a block is seen to report it exactly once. If the function may throw,
 * the exits of the functions that it jumps to are left to the caller. */
site_vec fast_path_sites(struct binary *binary, const struct wanted_probe *probe,
                         const instruction_vec *code);
