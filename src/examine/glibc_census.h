/* Going through every chunk of glibc's heaps, in a process that may be running. */
#pragma once

#include "examine/glibc_arenas.h"
#include "target/page_reader.h"

struct glibc_census {
    struct page_reader *reader;
    struct arenas arenas;
    glibc_heap_vec heaps;
    struct map fast_chunks; /* by KiB of addresses, a bit for each chunk in a fast bin */
};

/* A chunk in a thread's cache is in use, as it is for mallinfo. */
struct glibc_chunk {
    uint64_t start, size;
    bool is_free;
    bool is_top;
};

typedef void chunk_visitor(void *context, const struct glibc_chunk *chunk);

struct glibc_census glibc_census_begin(const struct image *image, struct target *memory,
                                       struct page_reader *reader, const struct area_list *areas);
void glibc_census_end(struct glibc_census *census);
/* Returns where it stopped, which is before the heap's end if that kept changing or is damaged. */
uint64_t glibc_census_walk(struct glibc_census *census, const struct glibc_heap *heap, chunk_visitor *visit,
                           void *context);
/* The length of the mapping, if a block that has one of its own starts with this page; or 0. */
uint64_t glibc_mapped_chunk(const uint64_t *page);
