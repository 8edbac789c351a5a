/* Asks Google's TCMalloc how much of its heap is in use. Its records are not read, so this is all that is
 * known. */
#pragma once

#include "allocators/allocator.h"

/* The hook `ask_usage` of struct allocator_blocks. */
bool google_tcmalloc_ask_usage(struct allocator_inquiry *inquiry, struct stated_usage *usage);
