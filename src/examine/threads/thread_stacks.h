/* The stacks that libc has made for threads, known by the control block at the top of each. */
#pragma once

#include "target/page_reader.h"

struct address_range {
    uint64_t start, end;
};

/* The control block in the page that starts at `address`, or 0. */
uint64_t thread_control_block_in(const uint64_t *page, uint64_t address);
/* Empty if there is no control block there, or the program has supplied the stack. */
struct address_range thread_stack_of(struct page_reader *reader, uint64_t control_block);

enum thread_fate {
    THREAD_RUNNING, /* or unknown */
    THREAD_UNJOINED,
    THREAD_RELEASED, /* glibc keeps its stack for another */
};

enum thread_fate glibc_thread_fate(struct page_reader *reader, uint64_t control_block);
