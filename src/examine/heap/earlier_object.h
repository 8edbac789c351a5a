/* Decides which of the Python objects that have had one address a stale pointer was meant for.
 *
 * An object that loses a reference too many is freed while a container still points at it. The interpreter
 * reuses the address at once and many times over, so the block that was freed there last is often innocent.
 *
 * A "holder" is a live block that still has the stale pointer. The "candidates" are the lifetimes at the
 * address that ended after the oldest holder was allocated. A candidate was "dropped" if an extension freed
 * it, although no extension had made it. */
#pragma once

#include "examine/heap/heap_exam_state.h"

/* For damage that names a freed block. If that is the interpreter's and has rivals among the candidates, the
 * damage moves to the one that was dropped. Where nothing tells them apart, a mere use names no block. */
void earlier_object_blame(struct heap_exam *exam);
