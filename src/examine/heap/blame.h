/* Goes from damaged bytes to the block that the stray write most likely came from, whatever the allocator.
 *
 * Nobody saw the write, so this guesses from how far its bytes reach (byte_runs.h). The "lower" block lies
 * below the damage and the "upper" one above it. "Spare" bytes are those between the end of the lower block
 * and the next header, which nobody may write:
 *
 *     | lower block       | spare | header | upper block       |
 *           overflow: ----------------->
 *                                    <----- underflow, which leaves the spare bytes alone
 *
 * Where the evidence fits two blocks, the less likely one becomes the damage's `other_block`. `make
 * test-planted` measures how often the guess is right. */
#pragma once

#include "examine/heap/heap_exam_state.h"

/* These three always fill in the examination's damage. They return true, for a caller that reports whether it
 * has found any. */

/* For a damaged header at `header`, whose first wrong byte is `changed`. Either block may be missing. */
bool blame_header(struct heap_exam *exam, uint64_t header, uint64_t changed, struct located_block lower,
                  struct located_block upper);
/* For a changed byte of free memory. `freed` is the block that was there last, if there was one. */
bool blame_free_memory(struct heap_exam *exam, uint64_t changed, struct located_block freed,
                       enum evidence evidence);
/* The same, for a caller that knows which block lay below at the time. That may be missing too. */
bool blame_free_memory_above(struct heap_exam *exam, struct located_block lower, uint64_t changed,
                             struct located_block freed, enum evidence evidence);

/* The first spare byte, compared with what BPF noted there at the allocation. */
enum spare_state {
    SPARE_UNKNOWN,
    SPARE_UNCHANGED,
    SPARE_CHANGED,
};

enum spare_state compare_spare_byte(const struct heap_exam *exam, struct located_block lower);

static inline uint64_t end_of(struct located_block found)
{
    assert(found.block);
    return found.address + found.block->size;
}

/* The block that had the address last, if it is freed and surely has not been handed out since. */
struct located_block find_freed_block(const struct heap_exam *exam, uint64_t address);
/* Whether the block ends so shortly before the address that it may have overflowed to there. */
bool lies_shortly_before(struct located_block lower, uint64_t address);
/* The live block that ends shortly before the address, if there is one. */
struct located_block find_lower_neighbour(const struct heap_exam *exam, uint64_t address);
/* Whether a write from another block nearby would have left the same bytes, so that none may be accused. */
bool blame_is_undecided(const struct heap_exam *exam);
