/* Decides from a thread's frames whether it stands inside an allocator. A crash there points at a damaged
 * heap, and a write from there to a watched word is the allocator's own business.
 *
 * Names are not enough for this, because an allocator's inner functions often have no symbols and no unwind
 * tables. So it also uses the thread's *last call*: what BPF noted when the thread last entered
 * an allocator. */
#pragma once

#include "examine/stacks/unwind.h"

/* Returns the index of the frame that made the last call, if that call has not returned. Otherwise 0. */
size_t frames_find_last_caller(const frame_vec *frames, const struct hw_last_call *call);

/* If the unwinder has lost its way inside the last call, replaces all frames but the first with those that
 * lead to that call. */
void frames_repair_from_last_call(struct examined_process *process, struct target *memory,
                                  const struct hw_crash *state, frame_vec *frames);

/* Counts the frames of libc, the C++ runtime and the like that come before the first of the program's own. */
size_t frames_count_runtime(const frame_vec *frames);

/* `last_caller` is what frames_find_last_caller() has returned. */
bool frames_are_inside_allocator(const struct examined_process *process, const frame_vec *frames,
                                 size_t last_caller);
