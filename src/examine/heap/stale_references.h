/* Finds the references that a crashed Python process has to objects that are gone.
 *
 * A *holder* is a live object or a running frame that owns a reference, by the layout of its type. The
 * reference is *stale* if no live object lies where it points, or if the one there has a lower count than it
 * has holders. In the second case some of them may be meant for an earlier object at that address.
 *
 * The search starts from the crashed thread's frames and from the ledger's blocks. It follows references from
 * there, so it also meets holders that lie in pymalloc's pools or are older than the tracing. */
#pragma once

#include "examine/heap/heap_exam_state.h"
#include "examine/python/python_reader.h"

struct stale_reference {
    uint64_t object; /* where it points */
    uint32_t holders;
    bool is_dead; /* no live object lies there */
    /* A live block lies there that is not known as anything else. It may be the very object, damaged. */
    bool may_be_overwritten;
    const struct block *oldest_holder; /* NULL if one is no block on record, so that its age is unknown */
    /* The block in which that holder has the reference. A list's or a dict's is replaced as that grows. */
    struct located_block storage;
};

typedef VEC(struct stale_reference) stale_reference_vec;

/* Whether a block, live or freed, has begun at the address or a prefix before it. */
bool may_have_had_object(const struct ledger *ledger, uint64_t object);
/* Lists those that point at such an address. It stops at the examination's deadline. The caller frees the
 * vector. */
stale_reference_vec stale_references_find(const struct heap_exam *exam, struct python_reader *reader);
