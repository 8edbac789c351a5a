/* Which stack has made each page of a process resident. Faults are only sampled, so a sweep over the page
 * tables gives the pages between samples to the nearest, and takes away those that have gone. */
#pragma once

#include "model/footprint.h"
#include "target/target.h"

struct page_owners;

struct page_owners *page_owners_new(void);
void page_owners_free(struct page_owners *owners);
/* What is resident now is no growth. With `parent`, which it was just forked from, that is what both have. */
void page_owners_begin(struct page_owners *owners, struct target *memory, struct target *parent);
/* After a fork, a write to a page that it had copies that. */
void page_owners_share_all(struct page_owners *owners);

/* `reached` is how far the thread's previous fault went on, page by page. */
void page_owners_note_fault(struct page_owners *owners, uint32_t tid, uint64_t address, uint64_t reached,
                            uint32_t stack);
/* With a stack, that has populated it. */
void page_owners_note_mapping(struct page_owners *owners, uint64_t start, uint64_t size, uint32_t stack);
void page_owners_note_move(struct page_owners *owners, uint64_t from, uint64_t to, uint64_t size);

/* Returns false if the process has gone, and then the figures mean nothing. */
bool page_owners_sweep(struct page_owners *owners, struct target *memory);
/* The stacks whose figures have changed since the last call. With `counts_unswept`, all faults since the last
 * sweep count. */
growth_vec page_owners_changes(struct page_owners *owners, bool counts_unswept);
