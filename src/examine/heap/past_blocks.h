/* Questions about the order of a heap's past calls: which block an address held at some moment, and what a
 * thread had last got from one size class. The answers come from the history, and none from the target.
 *
 * A "moment" is the number of allocations that the history had counted by then, cut to 32 bits. The moment of
 * an allocation is the one just before it. */
#pragma once

#include "examine/heap/heap_exam_state.h"

/* It points into the model, and owns nothing. */
struct past_block {
    uint64_t address;
    const struct block *block;       /* as it was while live; NULL if there is no answer */
    const struct lifetime *end;      /* NULL if it is still live */
    const struct lifetime *previous; /* the one before it at this address, or NULL */
};

static inline uint32_t moment_now(const struct heap_exam *exam)
{
    return (uint32_t)exam->history->allocation_count;
}

/* The latest block that had been allocated at this address before the moment. It may have been freed by
 * then. */
struct past_block past_block_at(const struct heap_exam *exam, uint64_t address, uint32_t moment);
/* Whether no later block has been allocated at its address. */
bool past_block_is_latest(const struct heap_exam *exam, struct past_block past);

/* Size classes differ between builds, so sizes alone may leave it open whether two blocks share one. */
enum class_match {
    CLASS_DIFFERS,
    CLASS_MAY_MATCH,
    CLASS_MATCHES,
};

enum class_match compare_size_classes(const struct allocator_kind *kind, uint64_t size, uint64_t other_size);

/* One thread's use of the size class that serves `size`. */
struct class_user {
    const struct allocator_kind *kind;
    uint32_t tid;
    uint64_t size;
};

/* The last block that the thread got from the class before `*moment`, which this sets to the moment of that
 * allocation. There is no answer if the class of a later one is in doubt. A block at the examination's
 * `bad_pointer` is left out, since a probe may report an allocation that then faults. */
struct past_block past_block_last_taken(const struct heap_exam *exam, struct class_user user,
                                        uint32_t *moment);
