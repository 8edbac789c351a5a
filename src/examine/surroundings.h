/* What other blocks have done around a freed one since its free. */
#pragma once

#include "examine/freed_change.h"

struct surroundings {
    uint64_t start, end; /* what a later block must not have touched */
    bool is_glibc;
    bool is_touched;
    bool has_witness; /* a block in the same page has been live all the while */
};

struct surroundings surroundings_survey(const struct heap_exam *exam, const struct freed_change *change,
                                        const struct lifetime *lifetime, uint64_t *searched);
/* Whether some of the memory from `start` up to the freed block has not been free since that one was. */
bool surroundings_have_been_in_use(const struct heap_exam *exam, const struct freed_change *change,
                                   uint64_t start);
/* Whether a realloc of glibc's may have had the freed block for a moment. */
bool surroundings_have_grown_into(const struct heap_exam *exam, const struct lifetime *freed);
