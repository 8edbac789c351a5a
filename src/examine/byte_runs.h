/* How far one write has reached, guessed from what it has left: a repeated pattern, a count, or text. */
#pragma once

#include "target/target.h"

struct byte_run {
    uint64_t start, end;
};

/* The longest such run through the byte at `address`, or that byte alone. It goes `reach` bytes each way at
 * most. */
struct byte_run byte_run_through(struct target *memory, uint64_t address, uint64_t reach);
/* Whether the word at `address` is not zero and goes on from those before `limit`, perhaps with gaps, as a
 * field in an array of structures does. */
bool word_continues_series(struct target *memory, uint64_t address, uint64_t limit);
