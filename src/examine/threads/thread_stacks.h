/* Recognizes the stacks that glibc or musl has made for threads, also when those threads have ended.
 *
 * Both put the thread's control block (target/thread_layout.h) at the top of the mapping:
 *
 *     start                                                     end
 *     | guard | unused <- frames | thread variables, control block |
 */
#pragma once

#include "target/page_reader.h"

/* From `start` up to, but not including, `end`. */
struct address_range {
    uint64_t start, end;
};

/* Searches a page for a control block, and returns the address of that, or 0. `page` has the PAGE_WORDS that
 * lie at `address`. */
uint64_t thread_control_block_in(const uint64_t *page, uint64_t address);
/* Returns the whole mapping. It is all zeros if there is no control block at that address, or if the program
 * has supplied the stack itself. */
struct address_range thread_stack_of(struct page_reader *reader, uint64_t control_block);

enum thread_fate {
    THREAD_RUNNING,  /* or nothing is known, as under musl */
    THREAD_UNJOINED, /* it has ended, and keeps its stack until it is joined */
    THREAD_RELEASED, /* it was joined or detached, and glibc keeps its stack for another */
};

enum thread_fate glibc_thread_fate(struct page_reader *reader, uint64_t control_block);
