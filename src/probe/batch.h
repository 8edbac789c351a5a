/* The life of one batch, from choosing its files to removing its probes. See probes.h for the terms. */
#pragma once

#include "probe/probes_state.h"

/* Whether its files count as probed by it. The other batches only add sites to such files. */
static inline bool batch_is_primary(const struct batch *batch)
{
    return batch->kind == BATCH_OF_ALL_SITES || batch->kind == BATCH_OF_OTHER_SITES;
}

/* Makes a batch of as many of the files as can go together, at least one, and takes those off the
 * list. The caller ends it with batch_discard() or batch_free(). */
struct batch *batch_gather(module_file_vec *files, enum batch_kind kind);
/* Puts its probes into every traced process. On failure it sets errno, and the batch must be discarded. */
bool batch_start(struct probes *probes, struct batch *batch, struct kernel *kernel, struct catalog *catalog);
/* Lets others write to the batch's files again without waiting for us. */
void batch_give_up_leases(struct batch *batch);
/* Takes its breakpoints out, has the cleanup helper remove its definitions in the background, and
 * frees it. */
void batch_discard(struct probes *probes, struct batch *batch);
/* Closes only our own descriptors. The rest is left to the cleanup helper, for when the tracer has gone. */
void batch_free(struct batch *batch);
