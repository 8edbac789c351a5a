/* Looking for overwritten allocator metadata next to the blocks that the ledger knows. */
#pragma once

#include "capture/tracee.h"

/* These emit EVENT_DAMAGE if they find any. The thread must be held, or its memory copied. */

/* Around one live block that is about to be freed. */
void examine_at_free(struct capture *capture, struct tracee *tracee, const struct hw_record *record,
                     uint32_t stack);
/* Around the block that was being freed, if any, and then everywhere. */
void examine_at_death(struct capture *capture, const struct hw_record *record, struct target_memory *memory,
                      uint64_t pointer);
