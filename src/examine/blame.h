/* From damaged bytes to the block that they most likely came from, whatever the allocator. These fill in the
 * examination's damage and return true. */
#pragma once

#include "examine/heap_walker.h"

/* `changed` is the first wrong byte of the allocator's own between two blocks, of which either may be
 * missing. */
bool blame_header(struct heap_exam *exam, uint64_t header, uint64_t changed, struct located_block lower,
                  struct located_block upper);
/* For a byte of free memory. `freed` is the block that was there last, if there was one. */
bool blame_free_memory(struct heap_exam *exam, uint64_t changed, struct located_block freed,
                       enum evidence evidence);

/* A bad link is passed on to each block that is freed after it. This blames the one that had it first, and
 * returns whether that is known. `link` is where it leads. */
bool blame_first_holder(struct heap_exam *exam, uint64_t link);

/* The block that had the address last, if it is freed and surely has not been handed out since. */
struct located_block find_freed_block(const struct heap_exam *exam, uint64_t address);
/* The live block that ends shortly before the address. */
struct located_block find_lower_neighbour(const struct heap_exam *exam, uint64_t address);
