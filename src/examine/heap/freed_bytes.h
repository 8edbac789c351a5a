/* Judges whether a change in a freed block is a stray write by the program.
 *
 * BPF copies a block's first bytes at its free. The copy is compared with the block when that is handed out
 * again, and at a crash or the exit:
 *
 *                word 0     word 1     word 2     word 3     word 4
 *    copy      | "Dear re" | "ader, t" | "his is " | "a lette" | "r......" |   at the free
 *    now       |   link    |    key    | "his is " |    42     |  footer   |   later
 *               \___ the allocator's ___/            stray       the allocator's
 *
 * Most differences are innocent, so a change must pass these steps in order. Each step has named rules, and
 * the first rule that explains the change ends the judgement.
 *
 *   1. Is the block's past known?                      "unknown-layout", "unknown-history"
 *   2. Has any word changed that the allocator does    "links-only", and its `word_rules`
 *      not write in free blocks?
 *   3. Is that more than a clearing or a fill?         "zeroed-page", "fill-pattern"
 *   4. Has the memory been free all the while?         "later-block"
 *   5. Can the allocator not have used it unseen?      its `change_rules`
 *
 * The first word gets a test of its own, the allocator's `check_link`. A corrupt link skips steps 2 and 3. A
 * link that is merely odd proves nothing ("odd-link"). If its block is being handed out, the verdict is
 * "unconfirmed": the caller remembers it, and it counts only if the allocator later crashes on that link. */
#pragma once

#include "examine/heap/freed_change.h"

struct change_verdict {
    uint64_t address;    /* of the first stray byte; 0 if the change is innocent */
    bool is_unconfirmed; /* the evidence is an odd link, and no more */
    const char *rule;    /* that has explained the change; NULL for a proven stray write */
};

/* It reads none of the target's memory. Step 4 adds to `searched` the lifetimes that it goes through, and
 * gives up once that total is out of proportion to the number of allocations. */
struct change_verdict freed_bytes_judge(const struct heap_exam *exam, const struct freed_change *change,
                                        uint64_t *searched);

/* Fills in the examination's damage, for a verdict that has an address. */
void freed_bytes_blame(struct heap_exam *exam, const struct freed_change *change,
                       struct change_verdict verdict);
