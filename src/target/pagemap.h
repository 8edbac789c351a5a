/* Reads /proc/PID/pagemap, which says where each page of a live process is, without touching the page. */
#pragma once

#include "target/target.h"

/* As target_page_states(), given a descriptor of that file. */
bool pagemap_read_states(int pagemap, uint64_t start, size_t count, uint8_t *states);
