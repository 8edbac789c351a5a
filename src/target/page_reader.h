/* Reads much of a target's memory, through a large cache of pages. It first asks for a page's state, and
 * reads only those that are there, so that it does not make the target grow. The others read as zeros.
 *
 * A reader borrows its target, which must be one that target_read_pages() works on. */
#pragma once

#include "target/target.h"

#define PAGE_WORDS (HW_PAGE / 8)

struct page_reader;

/* With `reads_swap` it reads swapped pages too, which brings them back in. That is for a search that must
 * miss nothing. */
struct page_reader *page_reader_open(struct target *target, bool reads_swap);
/* Accepts NULL. */
void page_reader_close(struct page_reader *reader);
/* Empties the cache and forgets any failure. Call it when the target may have changed. */
void page_reader_forget(struct page_reader *reader);
/* Makes the next look at these addresses a new one. */
void page_reader_forget_range(struct page_reader *reader, uint64_t start, uint64_t end);
/* Whether some page was there but could not be read. */
bool page_reader_has_failed(const struct page_reader *reader);

/* Returns the `enum page_state` flags of the page that has the address. */
uint8_t page_reader_state(struct page_reader *reader, uint64_t address);
/* Returns the PAGE_WORDS of that page, which are good until the next call, or NULL if it was not read. */
const uint64_t *page_reader_page(struct page_reader *reader, uint64_t address);
/* Returns the aligned word that has the address, or 0 if its page was not read. */
uint64_t page_reader_word(struct page_reader *reader, uint64_t address);

/* In bytes. */
struct residency {
    uint64_t resident;
    uint64_t unshared; /* resident, and mapped by no other process */
};

/* Measures the bytes from `start` up to `end`, which need not be aligned. This reads none of them. */
struct residency page_reader_count(struct page_reader *reader, uint64_t start, uint64_t end);
