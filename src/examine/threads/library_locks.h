/* Explains a wait inside the locks of Rust or of Abseil (binary/lock_libraries.h). None of them records who
 * holds it, so such a wait gets a kind and the lock's address, but no owner. */
#pragma once

#include "examine/threads/seen_threads.h"

/* `roles` are those of the runtime's frames at the top of the thread's stack, and have FRAME_LOCK_LIBRARY.
 * The view's address must be the futex. The wait stays a WAIT_FUTEX if it is not recognized. */
void snapshot_explain_library_lock(struct snapshot *snapshot, struct seen_thread *thread, uint32_t roles);
