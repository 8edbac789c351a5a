/* Decides which of the Python objects that have had one address a stale pointer was meant for.
 *
 * An object that loses a reference too many is freed while something still points at it. The interpreter
 * reuses the address at once and many times over. So the block that was freed there last is often innocent,
 * and the crash may as well come through a live block, or in the allocator, whose link was taken for a count.
 *
 * The *candidates* are the interpreter's blocks that were at the address, and were freed after the oldest
 * holder (stale_references.h) was allocated. A candidate was *dropped* if an extension freed it that had not
 * made it, or that made it together with the holder. A dropped one is named if it has no rival. One that the
 * interpreter freed is named only if all candidates are alike. Otherwise no block is. Where no holder is
 * known, a dropped one is only a lead, and the damage is undecided. */
#pragma once

#include "examine/heap/freed_change.h"
#include "examine/heap/pointer_trail.h"

/* For a crash, whether or not damage has been found. Corrects that damage, or fills in one. `trail` is NULL
 * if the crash was no fault. `freed_bytes` is the freed block that the damage names, as it was at its free,
 * or NULL. */
void earlier_object_blame_crash(struct heap_exam *exam, const struct pointer_trail *trail,
                                const uint64_t *freed_bytes);
/* The same for damage that was found as a change in a freed block. It does not search for holders. */
void earlier_object_blame_change(struct heap_exam *exam, const struct freed_change *change);
/* For such damage that was left undecided, once the process stands still. A holder may now decide it. */
void earlier_object_settle(struct heap_exam *exam);
