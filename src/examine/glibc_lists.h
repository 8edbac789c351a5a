/* glibc's lists of free chunks: each thread's cache, and each arena's fast, unsorted, small and large bins.
 */
#pragma once

#include "examine/heap_walker.h"

bool glibc_check_free_lists(struct heap_exam *exam);
