/* glibc puts a size word with three flags before each block. A chunk starts one word before that. */
#pragma once

#include "base/memory.h"

#define CHUNK_HEADER 8
#define CHUNK_PREVIOUS_IN_USE 1
#define CHUNK_MMAPPED 2
#define CHUNK_FLAGS 7ULL
#define MIN_CHUNK 32
#define MAX_CHUNK (1ULL << 44)

static inline uint64_t least_chunk(uint64_t size)
{
    return MAX((size + CHUNK_HEADER + 15ULL) & ~15ULL, MIN_CHUNK);
}

/* Of a chunk in an arena. */
static inline bool is_chunk_header(uint64_t word)
{
    return !(word & (8 | CHUNK_MMAPPED)) && word >= MIN_CHUNK && word < MAX_CHUNK;
}

/* From 2.32 the links of the lists that have only one are stored so. It also undoes itself. */
static inline uint64_t mangled_link(uint64_t link, uint64_t place)
{
    return link ^ place >> 12;
}
