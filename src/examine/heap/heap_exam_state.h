/* The state of one examination of a heap: what is known of the process, and the damage that has been found.
 * heap_exam.h starts an examination, and passes this to the allocators' hooks and to blame.h.
 *
 * A `struct heap_exam` owns nothing. All that it points at must stay unchanged while it is in use. */
#pragma once

#include "allocators/allocator.h"
#include "examine/process.h"
#include "freed.h"
#include "model/model.h"

struct damage {
    uint64_t address;     /* of the first damaged byte; 0 if no damage has been found */
    uint64_t block;       /* the block that the stray access most likely came from, or 0 */
    uint64_t other_block; /* a second block that fits the evidence too, or 0 */
    uint32_t lifetime;    /* if `block` is freed: which of the lifetimes at that address is meant */
    enum damage_cause cause;
    enum evidence evidence;
    bool is_contained; /* as DAMAGE_CONTAINED */
    bool has_trail;    /* the bytes of an overflow can be followed from `block` to `address` */
    /* A link was overwritten between its block's free and the thread's next call. Few writes from other
     * blocks fall into so short a time. */
    bool is_right_after_free;
    bool is_undecided; /* the write has run through several blocks, and `block` is only one possible source */
    bool is_python_object; /* as DAMAGE_PYTHON_OBJECT */
};

struct heap_exam {
    /* What the events have told of the heap. */
    const struct catalog *catalog;
    const struct heap_history *history;
    const struct space *space;
    const struct ledger *ledger;

    /* What the tracer has noted beside them. `struct examined_process` explains these. */
    struct examined_process *process; /* only its `answers` are ever changed */
    const struct image *image;
    const struct odd_links *odd_links; /* or NULL */
    uint32_t aligned_after, first_small_call_after;
    bool is_other_thread_splitting; /* it is inside a realloc or an aligned allocation */

    const struct hw_freed *copies; /* BPF's tables, or NULL */
    struct target *memory;
    uint64_t deadline; /* by clock_now(); searches give up then */

    /* The thread that has crashed, or is paused in a free. */
    uint32_t tid;
    uint64_t thread_pointer, stack_pointer;
    uint32_t crash_stack; /* or 0 */
    bool is_in_allocator;
    /* The block that it is freeing, or 0. No other thread changes that block's header. The ledger may have
     * it as freed already, although the allocator has not finished with it. */
    uint64_t focus;
    uint64_t wanted_size;        /* of the allocation that it has crashed in, or 0 */
    uint64_t bad_pointer;        /* that it has faulted on, or 0 */
    uint64_t bad_pointer_source; /* where it had just loaded that from, or 0 */

    struct damage damage;    /* the result */
    bool is_origin_in_doubt; /* two blocks may have had the bad link first, so neither may be named for it */
};

/* The allocator of a block. NULL if `block` is, or if only its free was seen, so that its size is unknown. */
static inline const struct allocator_kind *heap_exam_kind_of(const struct heap_exam *exam,
                                                             const struct block *block)
{
    if (!block || block->is_partial)
        return NULL;
    return allocator_kind_of(exam->catalog, block->allocator);
}

static inline bool heap_exam_can_read(const struct heap_exam *exam, uint64_t address)
{
    uint8_t byte;
    return target_read(exam->memory, address, &byte, sizeof(byte));
}

static inline bool heap_exam_has_time(const struct heap_exam *exam)
{
    return clock_now() < exam->deadline;
}

/* Goes through this heap's finished lifetimes, from the newest to the oldest. Start with NULL. */
static inline const struct lifetime *heap_exam_older_lifetime(const struct heap_exam *exam,
                                                              const struct lifetime *newer)
{
    return heap_older_lifetime(&exam->space->heap, exam->history, newer);
}

/* Compares two lifetime numbers, or two ticks. Both counters wrap around. */
static inline bool counter_is_after(uint32_t later, uint32_t earlier)
{
    return (int32_t)(later - earlier) > 0;
}

/* For a block that the ledger has as live: whether it may have gone with a heap that was released whole. */
static inline bool heap_exam_may_be_released(const struct heap_exam *exam, const struct block *live)
{
    const struct unseen_uses *unseen = &exam->process->unseen;
    return unseen->has_released && !counter_is_after(live->tick, unseen->released_at);
}
