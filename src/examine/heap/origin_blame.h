/* Goes from the block that had a bad link first, the "origin", to the block at fault. That is the origin
 * itself after a write to freed memory, and a neighbour after an overflow. link_origin.h finds the origin.
 * Both blocks may have been reused since, so this works with the history. */
#pragma once

#include "examine/heap/past_blocks.h"

/* Free memory that had the link in its first word until some moment. */
struct origin {
    uint64_t address;
    const struct lifetime *freed; /* the block that was there last; NULL if there has never been one */
    uint32_t until;
    uint64_t link; /* as it was stored */
};

/* The block below that was live at some time while the origin was free. */
struct past_block find_lower_at_the_time(const struct heap_exam *exam, struct origin origin);
/* An event names its second block by the address alone. That stands for the block that is there now, or for
 * the last one that was freed there if the damage lies inside. */
bool can_name_other_block(const struct heap_exam *exam, uint32_t lifetime, uint32_t moment);
/* Whether calloc or realloc has allocated it, which overwrite the link before BPF can see it. */
bool was_overwritten_by_call(const struct heap_exam *exam, struct past_block taken);
/* Returns whether the damage has only one likely cause. `seen` is the moment at which its bytes were read. */
bool settle_cause(struct heap_exam *exam, struct origin origin, uint32_t seen);
/* Decides between a write to the origin after its free and an overflow into it. Returns whether it has filled
 * in the damage. */
bool blame_origin(struct heap_exam *exam, struct origin origin);
