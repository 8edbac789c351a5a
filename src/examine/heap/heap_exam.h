/* Looks for damage in a process's heap: before a suspicious free, at the exit, and after a crash.
 *
 * This decides what to try and in which order. The allocators' hooks know the layouts, freed_bytes.h judges
 * changes in freed blocks, and blame.h names the block that is at fault. An examination ends at the first
 * damage that it finds. */
#pragma once

#include "examine/heap/heap_exam_state.h"
#include "examine/heap/pointer_trail.h"
#include "freed.h"

/* All that is known of a heap without reading it. */
struct heap_knowledge {
    const struct model *model;
    const struct space *space;
    const struct hw_freed *copies; /* BPF's tables, or NULL */
};

/* The fault that a thread has crashed on. */
struct heap_fault {
    uint64_t address; /* 0 if the processor has not said */
    struct pointer_trail trail;
};

/* A freed block and its copy, kept so that they can be judged again when the process is gone. */
struct compared_block {
    uint64_t address;
    uint32_t lifetime;
    uint64_t copy[HW_COPIED_WORDS], now[HW_COPIED_WORDS];
};

/* Starts an examination for thread `memory->tid`. `focus` is the block that it is freeing, or 0. */
struct heap_exam heap_exam_begin(struct examined_process *process, const struct heap_knowledge *known,
                                 struct target *memory, uint64_t focus);

/* The next five return whether they have found damage. freed_bytes.h explains `searched`. */

/* Checks the headers around the focus, which is about to be freed. `is_layout_proven` says that some other
 * block of this process has had its header as expected. */
bool heap_examine_at_free(struct heap_exam *exam, bool is_layout_proven);
/* Checks the headers and the spare bytes of a block that the ledger has as live, while nothing has crashed
 * and other threads may be running. */
bool heap_examine_live_block(struct heap_exam *exam, uint64_t address, const struct block *block,
                             bool is_layout_proven);
/* Compares every freed block that BPF has a copy of, up to one with a stray write. That is left in `last`. */
bool heap_examine_copies(struct heap_exam *exam, struct compared_block *last, uint64_t *searched);
/* Judges the same bytes by what the ledger has learnt since. It reads no memory, and fills in no damage. */
bool heap_examine_copy_again(const struct heap_exam *exam, const struct compared_block *compared,
                             uint64_t *searched);
/* Tries everything, the strongest evidence first. `fault` is NULL for a crash that was no fault. */
bool heap_examine_at_crash(struct heap_exam *exam, const struct heap_fault *fault, uint64_t *searched);

/* Appends the events for the damage, of which the EVENT_DAMAGE is the last and gets `flags`. `freed_bytes` is
 * the blamed block as it was at its free, or NULL. It tells the type of a Python object. */
void heap_describe_damage(struct examined_process *process, const struct heap_exam *exam,
                          const uint64_t *freed_bytes, uint16_t flags, event_vec *events);
/* BPF's copy of the freed block that the damage names, or NULL. */
const uint64_t *heap_copy_of_victim(const struct heap_exam *exam);
