/* The back end of target.h for the chunks of memory that BPF copied into a record. They show a thread as it
 * was at that moment, though it may have gone on or died since. */
#pragma once

#include "target/target.h"

/* Returns a target that borrows the copies, and that the caller closes. If the thread is still paused, pass
 * its `live` target, which then supplies whatever was not copied. With NULL there are only the copies. */
struct target copied_target(const struct hw_chunk *copies, size_t count, const struct target *live);

/* An "excerpt" is a run of bytes that need not be aligned. It may be two chunks long, and so reach into
 * three. */
#define EXCERPT_CHUNKS 3

/* Returns a target that has these bytes at `start`, and that borrows `room` for them. The rest of the chunks
 * that they lie in cannot be read, so the target is not whole. All else comes from `live`, which this closes.
 */
struct target excerpt_target(struct hw_chunk room[EXCERPT_CHUNKS], uint64_t start, const void *bytes,
                             size_t size, struct target *live);
