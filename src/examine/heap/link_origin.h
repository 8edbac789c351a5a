/* Finds the block in which a bad link of a free list was first stored, once the allocator has crashed on it.
 *
 * The link does not stay where the stray write put it. When that block, the "origin", is handed out, the link
 * becomes the head of its list. The next allocation faults on it, but a free before that stores it in an
 * innocent block, which "inherits" it:
 *
 *     head -> A -> bad        a stray write has hit A
 *     head -> bad             A is handed out, and its new owner overwrites it
 *     head -> B -> bad        B is freed
 *
 * A "holder" is a block that is known to have had the link. BPF sees a block's link as malloc hands it out.
 * With size classes it also does at the thread's next call after the free, and as the block just below is
 * handed out. Links that look odd are kept in the examination's `odd_links`. A block is taken "unchecked" by
 * calloc or realloc, which have overwritten the link by then, or for the first time, so that there is no copy
 * to compare, or with a bad link that does not look odd. The crashed thread's log (link_log.h) has the links
 * of the last two kinds. For the rest, the order of the calls has to stand in.
 *
 * Each function returns whether it has filled in the examination's damage. Where two different freed blocks
 * may be the origin, none is named. */
#pragma once

#include "examine/heap/heap_exam_state.h"

/* Whether the links of this allocator's free blocks count while the blocks stay free. */
static inline bool link_origin_checks_free_blocks(const struct allocator_kind *kind)
{
    return kind->traits.link_size && !kind->traits.header_size;
}

/* For an allocator with boundary tags: whether calloc or realloc had taken a freed chunk of the same size
 * just before this block's free. They take from the fast bins, and calloc also from the tcache since
 * glibc 2.41. */
bool link_origin_may_be_inherited(const struct heap_exam *exam, const struct lifetime *holder);

/* Goes by the odd links alone. `link` is where the link leads. */
bool link_origin_blame_odd_link(struct heap_exam *exam, uint64_t link);
/* The same, where the free lists cannot be walked because only copies of some memory are at hand. Only the
 * allocator decodes a link, so an odd link has been followed if its decoded value is among them. */
bool link_origin_blame_followed_link(struct heap_exam *exam);

enum origin_search {
    ORIGIN_NOT_FOUND, /* no block seems to have had the link */
    ORIGIN_UNDECIDED,
    ORIGIN_BLAMED,
};

/* Uses all the evidence, for the examination's `bad_pointer` and an allocator with size classes and plain
 * links. The thread must have crashed inside an allocator. */
enum origin_search link_origin_search(struct heap_exam *exam, const struct allocator_kind *kind);
