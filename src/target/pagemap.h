/* Reads /proc/PID/pagemap, which says where each page of a live process is, without touching the page. */
#pragma once

#include "target/target.h"

/* As target_page_states(), given a descriptor of that file. */
bool pagemap_read_states(int pagemap, uint64_t start, size_t count, uint8_t *states);

typedef void pagemap_visitor(void *context, uint64_t start, uint64_t end);
/* Visits each run of resident or swapped pages from `start` up to `end`, in order. The kernel skips what has
 * no page tables, so empty addresses cost nothing. Returns false on failure, as always before Linux 6.7. */
bool pagemap_scan(int pagemap, uint64_t start, uint64_t end, pagemap_visitor *visit, void *context);
