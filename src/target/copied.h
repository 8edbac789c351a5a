/* The back end of target.h for the chunks of memory that BPF copied into a record. They show a thread as it
 * was at that moment, though it may have gone on or died since. */
#pragma once

#include "target/target.h"

/* Returns a target that borrows the copies, and that the caller closes. If the thread is still paused, pass
 * its `live` target, which then supplies whatever was not copied. With NULL there are only the copies. */
struct target copied_target(const struct hw_chunk *copies, size_t count, const struct target *live);
