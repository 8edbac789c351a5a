/* Guesses whether words in a freed block are an allocator's own records, and not a program's data. Allocators
 * make blocks for such records with no call that a probe sees, so their rules have only looks to go by.
 *
 * The records of all known allocators are made of much the same things: pointers, which may be mangled, sizes
 * with flags in the low bits, and small counts. */
#pragma once

#include "examine/heap/freed_change.h"

/* Whether the value could be four 16-bit counts of blocks in a cache. */
bool word_looks_like_counts(uint64_t value);
/* For the present value of one word of the block. */
bool word_looks_like_metadata(const struct freed_change *change, size_t word);
/* Whether that holds for each whole word that has changed, from `first` on. */
bool changes_look_like_metadata(const struct freed_change *change, size_t first);
