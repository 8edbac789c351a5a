/* Proposes holders for the memory that no root leads to. Their paths are descriptions.
 *
 * Garbage is grouped by the shape of its cycles, so that a thousand cycles from one mistake are one holder.
 * Objects that only native code holds are grouped by type, and the remaining blocks are one holder. */
#pragma once

#include "examine/holders/candidates.h"

void propose_garbage(struct proposals *proposals);
/* The graph must be complete, since whatever a missing edge leads to would be proposed here. The process may
 * have freed some of this memory while we read it, so this looks at it once more. */
void propose_unreached(struct proposals *proposals);
