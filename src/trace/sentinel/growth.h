/* The sentinel's activity that keeps a profile of every process's growth, from sampled page faults.
 *
 * examine/memory/sampled_pages.h keeps the samples. A *sweep* drops those whose pages have gone. All of this
 * is charged to an allowance of CPU time, and so is what the faults cost the processes. While that is used
 * up, sampling is *suspended*. It needs the activity of stacks/record_stack.h in the list. */
#pragma once

#include "model/footprint.h"
#include "trace/tracer.h"

/* `cgroup` is the scope, or NULL for the whole host. `share` is of one processor, and 0 samples nothing. */
void sentinel_growth_add(struct tracer *tracer, const char *cgroup, double share);

/* For each process of a listing, with its anonymous memory in bytes. */
void sentinel_growth_note_size(struct tracee *tracee, uint64_t anonymous);
/* About once a second: sweeps where that is due, and suspends or resumes the sampling. */
void sentinel_growth_after_listing(struct tracer *tracer);
/* The tracee's image has to be read again before its next stack. */
void sentinel_growth_note_cleared_image(struct tracee *tracee);
/* Copies what an earlier sentinel has of the same process. */
void sentinel_growth_take_over(struct tracer *tracer, struct tracee *tracee, const struct tracer *earlier,
                               const struct tracee *before);

bool sentinel_growth_is_suspended(const struct tracer *tracer);
/* Returns the bytes for each stack, as in struct process_growth. The caller frees the vector. */
growth_vec sentinel_growth_read(struct tracer *tracer, struct tracee *tracee);
/* Sends the profile as events, for a process that was killed when it had `anonymous` bytes. `started_at`
 * is by the clock. */
void sentinel_growth_emit(struct tracer *tracer, struct tracee *tracee, uint64_t anonymous,
                          uint64_t started_at);
