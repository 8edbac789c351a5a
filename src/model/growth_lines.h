/* Adds up growth by source line, and tells the lines that may be blamed from those that may not.
 *
 * A heap gives one page to many blocks in turn. The line that wrote to it first may have made a temporary,
 * whose place another line's block has taken since. So a line that has little but such pages is *unproved*.
 * Reports list it apart, and never open with it. */
#pragma once

#include "model/footprint.h"
#include "model/grouping.h"

/* Appends an entry for each stack that has bytes. */
void entries_add_growth(entry_vec *entries, const struct catalog *catalog, const growth_vec *growth);
bool line_is_unproved(uint64_t bytes, uint64_t first_written);
