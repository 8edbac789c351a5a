/* Inside a memory survey: the sums that its steps add to. */
#pragma once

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
    struct area_list areas; /* each with the anonymous bytes that no part has claimed yet */
    struct residency parts[MEMORY_PARTS];
    event_vec figures;
    VEC(struct address_range) walked_heaps; /* that their allocators have claimed whole */
    /* An allocator whose heap has changed under the survey, or is damaged; or NULL. */
    const struct allocator_kind *unreadable_heap;
};

/* Moves what is resident in the range from its areas to a part, and returns it. */
struct residency tally_claim(struct survey_tally *tally, enum memory_part part, struct address_range range);
void tally_add_figure(struct survey_tally *tally, enum figure_kind kind, uint64_t bytes, uint64_t count,
                      uint32_t index);
bool tally_is_late(const struct survey_tally *tally);

/* Sums for keys that are not 0, of which the largest become figures. */
struct ranked_sums {
    struct map index_of_key;
    VEC(struct ranked_sum {
        struct amount amount;
        uint64_t key;
    })
    sums;
};

void ranked_sums_add(struct ranked_sums *sums, uint64_t key, struct amount amount);
/* Sorts them, and keeps so many. */
void ranked_sums_keep_top(struct ranked_sums *sums, size_t limit);
void ranked_sums_free(struct ranked_sums *sums);
