/* Estimates which stacks have made a process's memory, at a cost that is low enough for a whole host.
 *
 * page_owners.h keeps every page. This keeps only the *samples*: the pages whose address is a multiple of a
 * *stride*. Each stands for one stride of memory. The stride starts at HW_GROWTH_STRIDE, and is doubled
 * whenever there would be too many samples. */
#pragma once

#include "model/footprint.h"
#include "target/target.h"

/* A zeroed one is empty. Its user frees `stack_at`. */
struct sampled_pages {
    struct map stack_at; /* from a sample's address to the stack that made it resident */
    unsigned halvings;   /* how often the stride has been doubled */
    size_t unswept;      /* the faults since the last sweep */
    uint64_t last_fault; /* its address, rounded down to HW_GROWTH_STRIDE */
};

/* A `stack` of 0 means that it is not known, and then the sample is dropped. */
void sampled_pages_note_fault(struct sampled_pages *pages, uint64_t address, uint32_t stack);
/* Notes that mremap() has moved pages. */
void sampled_pages_note_move(struct sampled_pages *pages, uint64_t from, uint64_t to, uint64_t size);
/* Drops the samples whose pages have gone, and those that are pages of files. */
void sampled_pages_sweep(struct sampled_pages *pages, struct target *memory);
/* Returns the bytes of each stack, scaled down if they add up to more than `most`. The caller frees the
 * vector.
 */
growth_vec sampled_pages_growth(const struct sampled_pages *pages, uint64_t most);
