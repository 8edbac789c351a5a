/* Reads the crashed thread's log of links (include/freed.h), and matches its entries with the history. */
#pragma once

#include "examine/heap/past_blocks.h"

struct logged_call {
    uint64_t address;
    uint64_t size;                /* one of the block's size class */
    const struct lifetime *freed; /* the one that the call has ended; NULL for an allocation */
    uint64_t link;                /* as it was just after the free, or just before the allocation */
    bool is_link_known;
};

/* The oldest call comes first. */
struct link_log {
    struct logged_call calls[HW_LOGGED_LINKS];
    size_t count;
};

/* It is empty unless the examined thread has crashed in an allocator, since the log of a thread that runs is
 * ahead of the history. It goes back only as far as the two agree. */
void link_log_read(const struct heap_exam *exam, const struct allocator_kind *kind, struct link_log *log);

/* Whether the log has the link that the block had as it was handed out. If so, this stores it. */
bool link_log_find_link_of_taken(const struct heap_exam *exam, struct past_block taken, uint64_t *link);
