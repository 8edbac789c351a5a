/* The detectors, one to a file, and what they share. Each sees an event before the model applies it. */
#pragma once

#include "detect/analysis.h"
#include "model/origin.h"

/* Adds the size and the allocation stack of a block, live or freed. */
void finding_describe_block(const struct analysis *analysis, struct finding *finding,
                            const struct block *block);

/* The same, with the free of a freed one, and where in or beside the block `address` is. */
void finding_describe_access(const struct analysis *analysis, struct finding *finding,
                             struct located_block found, uint64_t address);
/* Suggests PYTHONMALLOC=malloc if pymalloc may be hiding the cause. */
void finding_hint_at_pymalloc(const struct analysis *analysis, const struct process *process,
                              struct finding *finding);

void detect_bad_free(struct analysis *analysis, struct process *process, const struct event *event);
/* The allocator died of a free that history could not vouch for. Returns whether that explains it. */
bool detect_fatal_free(struct analysis *analysis, struct process *process,
                       const struct unverified_free *unverified_free);
/* `block` is NULL for one that is older than the tracing; then `owner` is a guess. */
void report_allocator_mismatch(struct analysis *analysis, const struct process *process,
                               const struct event *event, const struct block *block, uint32_t owner);
void detect_api_mismatch(struct analysis *analysis, const struct process *process, const struct event *event,
                         const struct block *block);
/* `crash` is NULL for damage that was found without one. */
void detect_damage(struct analysis *analysis, struct process *process, const struct event *damage,
                   const struct event *crash);
void detect_stray_write(struct analysis *analysis, struct process *process, const struct event *event);
void detect_allocator_crash(struct analysis *analysis, struct process *process, const struct event *event);
void detect_fork_in_init(struct analysis *analysis, struct process *process, const struct event *event);
void detect_hang(struct analysis *analysis, struct process *process, const struct event *event);
void detect_family_hang(struct analysis *analysis, const struct event *event);
/* Returns whether a fork explains it. */
bool detect_fork_crash(struct analysis *analysis, const struct process *process, const struct event *event);
/* For one outside the allocator. */
void detect_crash(struct analysis *analysis, struct process *process, const struct event *event);
void detect_out_of_memory(struct analysis *analysis, const struct process *process);
void detect_bad_pool_free(struct analysis *analysis, const struct process *process,
                          const struct event *event);
void detect_cuda_after_fork(struct analysis *analysis, struct process *process, const struct event *event);

/* "the once routine load_driver", for a sentence. From malloc. */
char *initializer_describe(struct analysis *analysis, const struct process *process,
                           const struct initializer *initializer);
/* The name of the variable at `address`, or NULL. */
const char *variable_name(struct analysis *analysis, const struct process *process, uint64_t address);
