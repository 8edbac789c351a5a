/* Finishing a walk that BPF could not, with BPF's own code and rules.
 *
 * When BPF lacks a rule, many more stacks lack it before the first has been read. By their turn the rule is
 * cached, and BPF's walk, compiled for userspace, finishes them in a tenth of the unwinder's time. */
#pragma once

#include "probe/record_tails.h"
#include "target/target.h"

struct hw_rules;
struct resumed_walk;

static inline size_t record_frame_count(const struct hw_record *record)
{
    return record->frames_less_one + 1U;
}

/* The registers at which BPF's walk has stopped. The copy of the stack follows them. */
static inline const struct hw_walk_rest *record_walk_rest(const struct hw_record *record)
{
    assert(record->flags & HW_UNFINISHED);
    return (const struct hw_walk_rest *)(record_frames(record) + record_frame_count(record));
}

/* The working memory for walks. Release it with free(). */
struct resumed_walk *resumed_walk_new(void);
/* Finishes the walk of a record with HW_UNFINISHED, whose copy of the stack is `memory`. Returns all `count`
 * frames as words of hw_walked_frame(), good until the next call, or NULL if a rule is still lacking. */
const __u64 *resumed_walk_finish(struct resumed_walk *resumed, const struct hw_rules *rules,
                                 const struct hw_record *record, struct target *memory, uint32_t depth,
                                 size_t *count);
