/* What other blocks have done in and around a freed block since its free. If one of them has had any of its
 * memory, a change there proves nothing. All this comes from the ledger and the history, and none of it from
 * the target's memory. */
#pragma once

#include "examine/heap/freed_change.h"

struct neighbour_blocks {
    /* A later block has had some of the memory, or the history is too short to rule that out. */
    bool may_have_overlapped;
    /* The same, but a later block counts only for its own bytes, and not for the page that it lay in. */
    bool has_overlapped;
    /* The allocator keeps size classes in pages, and no block in this page has stayed live since the free. So
     * the page may have been emptied and put to another use. */
    bool may_have_changed_class;
};

/* `freed` is the lifetime that the free ended. freed_bytes.h explains `searched`. */
struct neighbour_blocks neighbour_blocks_survey(const struct heap_exam *exam,
                                                const struct freed_change *change,
                                                const struct lifetime *freed, uint64_t *searched);

/* Whether some block between `start` and the freed one has been live ever since that was freed. */
bool neighbour_blocks_stayed_live(const struct heap_exam *exam, const struct freed_change *change,
                                  uint64_t start);

/* Whether a block that came after the free lies so near that an aligned call for it may have reached the
 * freed one. Such a call takes room for the alignment on both sides of its block, and gives that back. */
bool neighbour_blocks_may_be_aligned(const struct suspect_change *suspect);
