/* Looking for overwritten allocator metadata next to the blocks that the ledger knows. */
#pragma once

#include "model/model.h"
#include "target/target.h"

/* These fill in an EVENT_DAMAGE, but for its thread, and return whether they found any. */

/* Around one live block that is about to be freed. `is_layout_proven`: another block's header was as
 * expected. */
bool heap_examine_at_free(struct catalog *catalog, const struct space *space, struct target *memory,
                          uint64_t pointer, bool is_layout_proven, struct event *damage);
/* Around the block that was being freed, if any, and then everywhere. */
bool heap_examine_at_crash(struct catalog *catalog, const struct space *space, struct target *memory,
                           uint64_t pointer, struct event *damage);
