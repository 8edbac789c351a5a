/* Looking for damage in a heap, with each allocator's walker. */
#pragma once

#include "examine/heap_walker.h"
#include "examine/pointer_trail.h"
#include "freed.h"

/* All that is known of a heap from outside it. */
struct heap_knowledge {
    const struct model *model;
    const struct space *space;
    const struct hw_freed *copies; /* BPF's, or NULL */
};

struct heap_fault {
    uint64_t address; /* 0 if the processor has not said */

    struct pointer_trail trail;
};

struct compared_block {
    uint64_t address;
    uint32_t lifetime;
    uint64_t copy[HW_COPIED_BYTES / 8], now[HW_COPIED_BYTES / 8];
};

/* For thread `memory->tid`, which has `focus` in its hands. */
struct heap_exam heap_exam_begin(const struct examined_process *process, const struct heap_knowledge *known,
                                 struct target *memory, uint64_t focus);
const struct heap_walker *heap_walker_for(const struct heap_exam *exam, const struct block *block);

/* These return whether they have found damage. */

/* Around the focus, which is about to be freed. `is_layout_proven`: another block's header was as expected.
 */
bool heap_examine_at_free(struct heap_exam *exam, bool is_layout_proven);
/* Every freed block that BPF has a copy of, up to one that has been changed. That is left in `last`. */
bool heap_examine_copies(struct heap_exam *exam, struct compared_block *last, uint64_t *searched);
/* The same bytes, by what the ledger has learnt since. It reads no memory, and fills in no damage. */
bool heap_examine_copy_again(const struct heap_exam *exam, const struct compared_block *compared,
                             uint64_t *searched);
/* Everything, the strongest evidence first. `fault` may be NULL. */
bool heap_examine_at_crash(struct heap_exam *exam, const struct heap_fault *fault, uint64_t *searched);

/* Appends the events for the damage, from thread `exam->tid`. `freed_bytes` is the block as it was at its
 * free, or NULL. */
void heap_describe_damage(struct examined_process *process, const struct heap_exam *exam,
                          const uint64_t *freed_bytes, uint16_t flags, event_vec *events);
/* The copy of the freed block that the damage names, or NULL. */
const uint64_t *heap_copy_of_victim(const struct heap_exam *exam);
