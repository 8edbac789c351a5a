/* The chunks of memory that BPF copied into a record, from a thread that may have gone on or died since. */
#pragma once

#include "target/target.h"

/* `live` supplies all else while its thread is paused. With NULL there is nothing but the copies. */
struct target copied_target(const struct hw_chunk *copies, size_t count, const struct target *live);
