/* Finds a link that was overwritten with a value that a link could have, such as a null pointer.
 *
 * A thread's free blocks of one size class form a stack. A free stores the old top in the block's first word,
 * so the calls before it in the thread's log (link_log.h) say what that link must be:
 *
 *     head -> A -> B -> C        A is freed
 *     head -> A    B -> C        a stale write has cleared A's link, and B is "lost"
 *
 * The allocator also rewrites links, when it moves blocks to a list that threads share. But then something
 * still points at B. So a link that differs is proof only if nothing in the process's memory does. */
#pragma once

#include "examine/heap/heap_exam_state.h"

/* Returns the lifetime of the block whose link was overwritten between its free and the thread's next call,
 * and stores what was written. Returns NULL without proof. It needs a whole copy of the memory. */
const struct lifetime *broken_link_find(const struct heap_exam *exam, const struct allocator_kind *kind,
                                        uint64_t *stored);
