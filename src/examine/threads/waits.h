/* What lies behind a futex. The stack says what kind of object it is, and the object or the other threads'
 * stacks say who has it. */
#pragma once

#include "examine/threads/seen_threads.h"

/* Refines a futex wait and finds its owner. */
void snapshot_explain_futex(struct snapshot *snapshot, struct seen_thread *thread);
