/* Reads the texts that a process had at hand when it aborted. The memory may be a partial copy, so a constant
 * that it lacks is taken from the file that has it. Each result is from malloc, or NULL if no text is there.
 */
#pragma once

#include "examine/stacks/unwind.h"

/* A longer text is cut. */
#define LONGEST_ABORT_TEXT 1000

/* A C string that is not empty, and has no control characters but white space. */
char *abort_text_at(struct image *image, struct target *memory, uint64_t address);
/* The same for exactly `length` bytes, as Rust has its strings. */
char *abort_text_of_length(struct image *image, struct target *memory, uint64_t address, uint64_t length);
/* The constant string that the frame's pending call was given as its argument of that index. It is found from
 * the instructions before the call, and needs no memory of the process. */
char *abort_text_of_argument(struct modules *modules, const struct walked_frame *caller, size_t index);
