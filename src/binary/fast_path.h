/* One trap for an allocation, in place of a trap and a return probe.
 *
 * On an allocator's fast path there is often a branch at which the size is still in one register, and the
 * block that will be returned is already in another. dataflow.h finds such registers. A probe on that branch
 * sees the whole call, and is called a whole-call site. Every other path gets a late entry where it parts
 * from the fast one, and then a return probe or an exit site:
 *
 *       entry
 *         |
 *       is the size small? ---- no ----+
 *         |                            |
 *       load the cached block          |
 *         |                            v
 *     [whole-call site]            [late entry]      the size is still in a register
 *       is there one? --------- no --->|
 *         |                            |
 *       unlink it                  call the slow path
 *         |                            |
 *        ret                       [exit site]       or a return probe, if the late entry has no frame
 *                                     ret
 *
 * A site on a branch counts only for the outcome on which the result is known. Behind each call that is
 * assumed never to return there is a site too, which counts a loss if the call does return. */
#pragma once

#include "binary/wanted_probe.h"

/* The sites for a function whose one argument is the size. There are none unless every path that returns a
 * block is shown to report it exactly once. If the function may throw, the exits of the functions that it
 * jumps to are left to the caller. The caller frees the vector. */
site_vec fast_path_sites(struct binary *binary, const struct wanted_probe *probe,
                         const instruction_vec *code);
