/* Changes in freed blocks that fell short of proof as the block was handed out again. Such a change counts
 * only if the process later crashes through that block: on a pointer that it has loaded from the changed
 * word, and that is still what the change left there. */
#pragma once

#include "examine/heap/freed_change.h"
#include "examine/heap/pointer_trail.h"

/* `address` is that of the first byte that has changed. Only the latest few changes of a process are kept. */
void kept_changes_add(struct examined_process *process, const struct freed_change *change, uint64_t address);
/* Returns whether the fault has come through a kept change, and then fills in the examination's damage. */
bool kept_changes_blame(struct heap_exam *exam, const struct pointer_trail *trail);
