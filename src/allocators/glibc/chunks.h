/* Reading glibc's chunks from a target. include/allocators/glibc.h draws their layout.
 *
 * In this folder a variable named `chunk` is the address of a chunk, and `block` or `address` is that of the
 * block inside it, 16 bytes further on. */
#pragma once

#include "allocators/allocator.h"
#include "allocators/glibc.h"
#include "target/target.h"

extern const struct allocator_kind glibc_allocator;

/* Where a free chunk has its links. The last two link chunks of different sizes, in a large bin only. */
enum {
    CHUNK_TO_FORWARD_LINK = 16,
    CHUNK_TO_BACK_LINK = 24,
    CHUNK_TO_FORWARD_SIZE_LINK = 32,
    CHUNK_TO_BACK_SIZE_LINK = 40,
    CHUNK_TO_END_OF_LINKS = 48,
};

/* The size of the two tiny chunks that end a heap which can grow no further. */
#define FENCEPOST_SIZE 16

/* The size of the chunks in one list of a tcache, or in one fast bin. */
static inline uint64_t chunk_size_of_bin(uint64_t bin)
{
    return CHUNK_MIN_SIZE + CHUNK_ALIGNMENT * bin;
}

/* These give 0 where nothing can be read. */

static inline uint64_t read_chunk_header(struct target *memory, uint64_t chunk)
{
    return target_word(memory, chunk + CHUNK_TO_HEADER);
}

static inline uint64_t read_block_header(struct target *memory, uint64_t block)
{
    return target_word(memory, block - CHUNK_HEADER_SIZE);
}

/* Also 0 if no chunk of an arena can start at that address. */
static inline uint64_t read_chunk_size(struct target *memory, uint64_t chunk)
{
    if (chunk % CHUNK_ALIGNMENT)
        return 0;
    uint64_t header = read_chunk_header(memory, chunk);
    return chunk_is_arena_header(header) ? chunk_size_in(header) : 0;
}
