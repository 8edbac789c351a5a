/* The sentinel's growth profile: sampled page faults of every process, within a share of the time. */
#pragma once

#include "model/footprint.h"
#include "records.h"

struct tracer;
struct tracee;

struct process_growth {
    uint32_t pid;
    const char *name;
    const string_vec *labels;
    growth_vec stacks; /* 0 stands for what was not sampled */
};

typedef VEC(struct process_growth) process_growth_vec;

/* Good until the next poll. The caller frees each one's stacks. */
process_growth_vec tracer_read_growth(struct tracer *tracer);
/* Whether faults go unsampled now, to stay within the share. */
bool tracer_rests_from_sampling(const struct tracer *tracer);

/* Inside trace. */
void standing_growth_begin(struct tracer *tracer);
void standing_growth_take_over(struct tracer *tracer, struct tracee *tracee, const struct tracer *earlier,
                               const struct tracee *before);
void standing_growth_handle_record(struct tracer *tracer, struct tracee *tracee,
                                   const struct hw_record *record, size_t size);
void standing_growth_note_size(struct tracee *tracee, uint64_t anonymous);
/* About once a second. */
void standing_growth_do_chores(struct tracer *tracer);
/* As events, for a process that has been killed with so much. */
void standing_growth_tell(struct tracer *tracer, struct tracee *tracee, uint64_t anonymous);
