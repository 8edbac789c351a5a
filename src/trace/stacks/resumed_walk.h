/* When BPF lacks a rule, many more stacks lack it before the first has been read. By their turn it is cached,
 * and BPF's own walk finishes them in a tenth of the time that the unwinder takes. */
#pragma once

#include "target/target.h"

struct hw_rules;
struct resumed_walk;

struct resumed_walk *resumed_walk_new(void);
/* For a record with HW_UNFINISHED. Returns all frames, in the form of hw_walked_frame() and good until the
 * next call, or NULL if a rule is still lacking. */
const __u64 *resumed_walk_finish(struct resumed_walk *resumed, const struct hw_rules *rules,
                                 const struct hw_record *record, struct target *memory, uint32_t depth,
                                 size_t *count);
