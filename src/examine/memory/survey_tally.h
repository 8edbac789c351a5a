/* The state that the steps of a survey of memory (memory_survey.h) share, including the allocators' own
 * steps.
 *
 * Each resident byte must end up in exactly one *part*, such as the heap or the stacks. So a step *claims*
 * what it recognizes, which moves those bytes from their area's counts to the part. What is left in the areas
 * at the end is claimed by their kind. A *figure* is one number of the result, as an EVENT_FIGURE. */
#pragma once

#include "examine/memory/heap_walk.h"
#include "examine/memory/survey_options.h"
#include "examine/process.h"
#include "examine/threads/thread_stacks.h"
#include "model/footprint.h"
#include "model/profile.h"

struct survey_tally {
    struct examined_process *process;
    const struct survey_options *options;
    struct target *memory;
    struct page_reader *reader;
    struct area_list measured_areas;
    struct area_list areas; /* the same, but their sizes are of the bytes that have not been claimed yet */
    struct residency parts[MEMORY_PARTS];
    event_vec figures;
    address_range_vec walked_heaps; /* those that their allocators have claimed whole */
    /* An allocator whose heap has changed under the survey, or is damaged; or NULL. */
    const struct allocator_kind *unreadable_heap;
    struct allocator_copy
        unwalked; /* the process's malloc, if no walk has found its heap; else its `kind` is NULL */
};

/* Measures a range, claimed or not. A vast one takes time only by the pages that it has. */
struct residency tally_count(struct survey_tally *tally, struct address_range range);
/* Claims the resident anonymous memory in a range for a part, and returns how much that was. */
struct residency tally_claim(struct survey_tally *tally, enum memory_part part, struct address_range range);
/* Claims all that is left of one of the tally's `areas`, and returns how much that was. */
struct residency tally_claim_rest(struct survey_tally *tally, struct memory_area *area,
                                  enum memory_part part);
/* enum figure_kind says what `count` and `index` mean for each kind. */
void tally_add_figure(struct survey_tally *tally, enum figure_kind kind, uint64_t bytes, uint64_t count,
                      uint32_t index);
/* The same for a figure that has a name, which is a text of the catalog. */
void tally_add_named_figure(struct survey_tally *tally, enum figure_kind kind, uint64_t bytes, uint64_t count,
                            uint32_t name);
/* Whether the deadline has passed. A long step should ask now and then, and give up if so. */
bool tally_is_late(const struct survey_tally *tally);

struct ranked_sum {
    struct amount amount;
    uint64_t key;
};

/* Adds up amounts by key, in order to list the largest. A zeroed one is empty. */
struct ranked_sums {
    struct map index_of_key; /* plus one */
    VEC(struct ranked_sum) sums;
};

/* The key must not be 0. */
void ranked_sums_add(struct ranked_sums *sums, uint64_t key, struct amount amount);
/* Sorts the sums by their bytes, largest first, and keeps no more than `limit`. Add nothing afterwards. */
void ranked_sums_keep_top(struct ranked_sums *sums, size_t limit);
void ranked_sums_free(struct ranked_sums *sums);
