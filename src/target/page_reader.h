/* Reading much of a target, through a cache. Only pages that it has are read, so none is faulted in; the
 * others read as zeros. */
#pragma once

#include "target/target.h"

#define PAGE_WORDS (HW_PAGE / 8)

struct page_reader;

/* `reads_swap` brings swapped pages back in, for a reader that must miss nothing. */
struct page_reader *page_reader_open(struct target *target, bool reads_swap);
void page_reader_close(struct page_reader *reader);
/* What it has cached may have changed since. */
void page_reader_forget(struct page_reader *reader);
/* Whether a page that is there could not be read. */
bool page_reader_has_failed(const struct page_reader *reader);

/* Of the page that has the address: enum page_state. */
uint8_t page_reader_state(struct page_reader *reader, uint64_t address);
/* The words of that page, good until the next call; or NULL. */
const uint64_t *page_reader_page(struct page_reader *reader, uint64_t address);
/* At an aligned address. */
uint64_t page_reader_word(struct page_reader *reader, uint64_t address);

struct residency {
    uint64_t resident, unshared;
};

/* In bytes. */
struct residency page_reader_count(struct page_reader *reader, uint64_t start, uint64_t end);
