/* Follows an overflow back through the blocks that it has run over, to the one in which it began.
 *
 * Damage is first put down to the block just below it, the "suspect". That is only a victim if the write has
 * come into it from further down:
 *
 *     | source     | spare | victim     | spare | suspect    | spare | damage
 *     --------------------------------------------------------------------->
 *
 * A destroyed header proves that a write has crossed from one block to the next, and so do changed spare
 * bytes. Where there are neither, two neighbours with the same contents look just like one write. */
#pragma once

#include "examine/heap/heap_exam_state.h"

/* If the examination's damage is an overflow, this moves the blame to the lowest block that the write is
 * proved to have left. If it may have begun lower still, in a block from another place in the program, the
 * damage becomes undecided. */
void overflow_start_blame(struct heap_exam *exam);

/* For an examination that sees only an excerpt: whether the overflow runs back beyond that, so that another
 * block may be its source. */
bool overflow_start_is_out_of_sight(const struct heap_exam *exam);
