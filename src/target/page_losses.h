/* Whether the kernel has taken pages from processes behind their backs, by its counters in /proc/vmstat.
 * Those are for the whole host, so they can prove only that something has not happened.
 *
 * Times are the caller's, on any clock that does not go back. A zeroed struct has had no sample, and proves
 * nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct page_counts {
    bool is_known;
    uint64_t zeroed;   /* after MADV_FREE */
    uint64_t put_away; /* until their next use, as by swapping */
    uint64_t moved;    /* which leaves them absent for a moment */
};

struct page_losses {
    struct page_counts first, latest;
    uint64_t sampled_at;
    uint64_t last_move_seen_at;
};

/* To be called from the start, and then often. It reads the counters four times a second at most. */
void page_losses_sample(struct page_losses *losses, uint64_t now);
/* Whether any page's contents may have been replaced by zeros since the first sample. */
bool page_losses_may_have_zeroed_page(const struct page_losses *losses);
/* Whether a page that was written after the first sample may have been absent at that time. */
bool page_losses_may_have_hidden_page(const struct page_losses *losses, uint64_t time);
