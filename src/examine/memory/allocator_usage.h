/* The steps of a survey of memory (memory_survey.h) that say, for each allocator in the process, how much of
 * its heap is in use, free but kept, and returned. heap_walk.h has the terms. */
#pragma once

#include "examine/heap/vouching.h"
#include "examine/memory/survey_tally.h"

/* What an allocator says of itself, in bytes. */
struct stated_usage {
    uint64_t in_use;
    uint64_t kept; /* free, and not returned */
    uint64_t returned;
};

/* Walks the heap of each copy that has no survey of its own, and claims it. Its spans are added to the
 * tally's `walked_heaps`. */
void allocator_usage_claim_walked(struct survey_tally *tally);
/* If the process's malloc could not be walked, gives it the areas that are typical of it. So this must come
 * after the steps that know better. */
void allocator_usage_claim_unwalked(struct survey_tally *tally);
/* Sums up the figures that an allocator with a survey of its own has added. */
void allocator_usage_add_surveyed(struct survey_tally *tally, const struct allocator_kind *kind);
