/* Who made a process's memory, from one page in each HW_GROWTH_STRIDE bytes of its addresses. */
#pragma once

#include "model/footprint.h"
#include "target/target.h"

/* A zeroed one is empty. */
struct sampled_pages {
    struct map stack_at; /* by address */
    unsigned halvings;   /* of the density, which keep a large process's samples few */
    size_t unswept;
    uint64_t last_fault;
};

/* A stack of 0 is not known. */
void sampled_pages_note_fault(struct sampled_pages *pages, uint64_t address, uint32_t stack);
void sampled_pages_note_move(struct sampled_pages *pages, uint64_t from, uint64_t to, uint64_t size);
/* Drops the pages that have gone, and those of files. */
void sampled_pages_sweep(struct sampled_pages *pages, struct target *memory);
/* In bytes for each stack, scaled down if they add up to more than `most`. */
growth_vec sampled_pages_growth(const struct sampled_pages *pages, uint64_t most);
