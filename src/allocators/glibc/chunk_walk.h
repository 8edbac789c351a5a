/* Goes through every chunk of glibc's heaps, and tells the free ones from those in use.
 *
 * The process may be running, so chunks can merge and split under the walk. It then finds its way back to a
 * header further on. All is read through a page_reader, which gives the target no new pages. */
#pragma once

#include "allocators/glibc/arenas.h"
#include "target/page_reader.h"

/* It borrows the reader, and owns the rest until chunk_walk_end(). */
struct chunk_walk {
    struct page_reader *reader;
    struct arenas arenas;
    glibc_heap_vec heaps;
    struct map fast_chunks; /* a bit for each chunk in a fast bin, with a word for each KiB of addresses */
};

struct glibc_chunk {
    uint64_t start, size;
    bool is_free; /* a chunk in a tcache counts as in use, as it does for mallinfo() */
    bool is_top;
};

typedef void chunk_visitor(void *context, const struct glibc_chunk *chunk);

struct chunk_walk chunk_walk_begin(const struct image *image, struct target *memory,
                                   struct page_reader *reader, const struct area_list *areas);
void chunk_walk_end(struct chunk_walk *walk);

/* Visits the chunks of one of the walk's heaps in order. A stretch that it had to skip is shown as one chunk
 * in use. Returns false if it gave up before the end, because the heap kept changing or is damaged. */
bool chunk_walk_heap(struct chunk_walk *walk, const struct glibc_heap *heap, chunk_visitor *visit,
                     void *context);

/* If this page starts a chunk that has a mapping of its own: the length of that mapping. Otherwise 0. */
uint64_t glibc_mapped_block_length(const uint64_t *page);
