/* The activity behind --guard. It sets hardware watchpoints beside chosen blocks, and in them once they are
 * freed, so that a stray access shows its code.
 *
 * A block is *guarded* if the stack of its allocation matches a pattern. BPF is told of each such stack and
 * block, and pauses their allocations and frees: watchpoints are set only while the thread is paused. With
 * only a pattern, we guess which bytes to watch. With a block_choice, which an earlier run's finding has
 * given, we know the block and the byte. */
#pragma once

#include "model/block_choice.h"
#include "trace/tracer.h"

/* `pattern` is for stack_matches(), and must outlive the tracer. A `choice` whose stack is 0 is none. */
void guard_add(struct tracer *tracer, const char *pattern, struct block_choice choice);
