/* Checks glibc's lists of free chunks after a crash: each thread's tcache, and each arena's fast, unsorted,
 * small and large bins. A write to a freed block shows there as a link that leads to no free chunk. */
#pragma once

#include "examine/heap/heap_exam_state.h"

/* The hook `check_free_lists` of struct allocator_blocks. */
bool glibc_check_free_lists(struct heap_exam *exam);
