/* A freed block's bytes differ from its copy. That is a stray write only if neither the allocator nor a later
 * block can have made the change. */
#pragma once

#include "examine/freed_change.h"

struct change_verdict {
    uint64_t address;    /* of a stray byte, or 0 */
    bool is_unconfirmed; /* it is an odd link, and no more */
};

/* It reads no memory. `searched` counts the lifetimes that all calls have gone through, so that this can be
 * kept in proportion.
 */
struct change_verdict freed_bytes_judge(const struct heap_exam *exam, const struct freed_change *change,
                                        uint64_t *searched);
/* Fills in the examination's damage. */
void freed_bytes_blame(struct heap_exam *exam, const struct freed_change *change,
                       struct change_verdict verdict);
