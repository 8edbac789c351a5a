/* The detectors, one to a file, and what they share. Each sees an event before the model applies it. */
#pragma once

#include "detect/analysis.h"
#include "model/stack.h"

#define FINGERPRINT_FRAMES 6

/* Starts a finding about the current event. `identity` tells one bug of the kind from another. A repeat is
 * counted and gives NULL. `process` may be NULL. */
struct finding *finding_begin(struct analysis *analysis, const struct process *process,
                              enum finding_kind kind, uint64_t identity);
/* The same, with the stack as the identity. */
struct finding *finding_begin_at(struct analysis *analysis, const struct process *process,
                                 enum finding_kind kind, uint32_t stack);
void finding_publish(struct analysis *analysis, struct finding *finding);
/* For what a detector has had to leave open. Takes the text. */
void analysis_add_blind_spot(struct analysis *analysis, char *text);
/* Adds the size and the allocation stack of a block, live or freed. */
void finding_describe_block(const struct analysis *analysis, struct finding *finding,
                            const struct block *block);

void detect_bad_free(struct analysis *analysis, struct process *process, const struct event *event);
/* The allocator died of a free that history could not vouch for. Returns whether that explains it. */
bool detect_fatal_free(struct analysis *analysis, struct process *process, const struct doubt *doubt);
/* `block` is NULL for one that is older than the tracing; then `owner` is a guess. */
void report_allocator_mismatch(struct analysis *analysis, const struct process *process,
                               const struct event *event, const struct block *block, uint32_t owner);
void detect_api_mismatch(struct analysis *analysis, const struct process *process, const struct event *event,
                         const struct block *block);
void detect_corruption(struct analysis *analysis, struct process *process, const struct event *damage,
                       const struct event *death);
void detect_stray_write(struct analysis *analysis, struct process *process, const struct event *event);
void detect_allocator_death(struct analysis *analysis, struct process *process, const struct event *event);
void detect_fork_in_init(struct analysis *analysis, struct process *process, const struct event *event);
void detect_hang(struct analysis *analysis, struct process *process, const struct event *event);
void detect_fork_crash(struct analysis *analysis, const struct process *process, const struct event *event);
void detect_cuda_after_fork(struct analysis *analysis, struct process *process, const struct event *event);

/* "the once routine load_driver", for a sentence. From malloc. */
char *initializer_describe(struct analysis *analysis, const struct process *process,
                           const struct initializer *initializer);
/* The name of the variable at `address`, or NULL. */
const char *variable_name(struct analysis *analysis, const struct process *process, uint64_t address);
