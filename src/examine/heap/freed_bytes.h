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
 * Most differences are innocent, so the program is accused only on proof. That takes all three of these. Each
 * way in which one can fail has a name, which the verdict gives.
 *
 *   1. The allocator's module vouches for this      "unknown-layout", "not-vouched-for"
 *      process's version and settings.
 *   2. The block has stayed whole and on one free   "unknown-history", "later-block", "control-call", and the
 *      list ever since its free.                    module's `change_rules`
 *   3. A byte has changed that this list does not   "links-only", "zeroed-page", "fill-pattern", and the
 *      use.                                         module's `word_rules`
 *
 * The first word gets a test of its own, the allocator's `check_link`. A corrupt link satisfies 3, and one
 * that is merely odd does not ("odd-link").
 *
 * If the block is being handed out, the caller keeps evidence that falls short. A bad link counts if the
 * allocator later crashes on it (blame.h), and another word if the program does (kept_changes.h). */
#pragma once

#include "examine/heap/freed_change.h"

struct change_verdict {
    uint64_t address;    /* of the first stray byte; 0 if the change is innocent */
    bool is_unconfirmed; /* the evidence is an odd link, and no more */
    const char *rule;    /* that says why there is no proof; NULL for a proven stray write */
    /* If `address` is 0: of the first byte of a change that is worth keeping, or 0. */
    uint64_t unproven_address;
};

/* It reads the target's memory only through vouching.h. It adds to `searched` the lifetimes that it goes
 * through, and gives up once that total is out of proportion to the number of allocations. */
struct change_verdict freed_bytes_judge(const struct heap_exam *exam, const struct freed_change *change,
                                        uint64_t *searched);

/* Fills in the examination's damage, for a verdict that has an address. */
void freed_bytes_blame(struct heap_exam *exam, const struct freed_change *change,
                       struct change_verdict verdict);
