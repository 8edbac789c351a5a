/* Keeps track of which stack has made each page of a process resident. That stack is the page's *owner*.
 *
 * BPF reports only a sample of the page faults. So from time to time a *sweep* reads the state of every page.
 * It gives each new page that had no sample to the nearest sample below it in the same area, and forgets the
 * pages that have gone:
 *
 *     samples          . . A . . . B . .
 *     after a sweep    A A A A A A B B B
 *
 * The totals are thus the kernel's own, and only their division among the stacks is an estimate. Pages that
 * were resident at the start are the *baseline*, and have no owner. */
#pragma once

#include "model/footprint.h"
#include "target/target.h"

struct page_owners;

struct page_owners *page_owners_new(void);
/* Accepts NULL. */
void page_owners_free(struct page_owners *owners);

/* Takes what is resident now as the baseline. If the process has just been forked, pass its `parent`, and
 * else NULL. The baseline of its anonymous memory is then only what it has inherited. */
void page_owners_begin(struct page_owners *owners, struct target *memory, struct target *parent);
/* To be called when the process forks. Its pages are shared from then on, and a write copies them. */
void page_owners_share_all(struct page_owners *owners);
/* To be called when a parent or a child ends or calls exec. The pages that it shared become private then. */
void page_owners_note_sharer_gone(struct page_owners *owners);

/* Notes a sampled fault. `previous_run` says that the thread's previous sample was followed by faults on
 * adjoining pages, and how many of the kernel's pages those reached up or down. They get that sample's
 * stack. */
void page_owners_note_fault(struct page_owners *owners, uint32_t tid, uint64_t address, int32_t previous_run,
                            uint32_t stack);
/* Returns the stack of the thread's previous sample if that was near the address, and otherwise 0. */
uint32_t page_owners_nearby_stack(const struct page_owners *owners, uint32_t tid, uint64_t address);
/* Notes a new mapping. `stack` is that of the call if the call populates the mapping, and otherwise 0. */
void page_owners_note_mapping(struct page_owners *owners, uint64_t start, uint64_t size, uint32_t stack);
/* Notes that mremap() has moved pages. They keep their owners. */
void page_owners_note_move(struct page_owners *owners, uint64_t from, uint64_t to, uint64_t size);

/* Returns false if the process has gone, and then the figures mean nothing. */
bool page_owners_sweep(struct page_owners *owners, struct target *memory);
/* Returns the total of each stack that has pages, as of the last sweep. The caller frees the vector. */
growth_vec page_owners_totals(const struct page_owners *owners);
