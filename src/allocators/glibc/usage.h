/* What glibc's heaps mean to a survey of memory and to a search for leaks: which of their bytes are in use,
 * and which are free. Both functions are hooks of struct allocator_blocks. */
#pragma once

#include "examine/memory/leak_roots.h"
#include "examine/memory/survey_tally.h"

bool glibc_survey_heaps(struct survey_tally *tally);
void glibc_add_dead_memory(struct dead_list *dead);
