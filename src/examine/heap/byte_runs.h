/* Guesses how far one write has reached from the bytes that it has left.
 *
 * A "run" is a stretch of memory that one memset, strcpy or simple loop could have written: a repeated
 * pattern, a text, or numbers that count by a fixed step. */
#pragma once

#include "target/target.h"

struct byte_run {
    uint64_t start, end;
    bool is_text; /* any two texts that lie side by side make one such run */
};

/* The longest run through the byte at `address`, or that byte alone. It looks about `reach` bytes
 * each way. */
struct byte_run byte_run_through(struct target *memory, uint64_t address, uint64_t reach);

/* Whether the word that holds `address` continues a series of words that lie below `limit`, as one field in
 * an array of structures does. The series may repeat one value, or count by a fixed step. Zeros form none. */
bool word_continues_series(struct target *memory, uint64_t address, uint64_t limit);
