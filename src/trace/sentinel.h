/* The *sentinel* is a session that watches a whole host or cgroup without probes: for crashes, kills, risky
 * forks, hangs and growth. This is what its owner needs beyond tracing.h. The code is in sentinel/.
 *
 * Every function here needs a tracer that was opened with PLAN_SENTINEL. */
#pragma once

#include "examine/image.h"
#include "model/footprint.h"
#include "probe/kernel.h"

struct tracer;

/* The pointers are good only during the hook. */
struct dying_program {
    uint64_t identity; /* of its file, whichever overlay shows it */
    const struct hw_process_context *context;
    const struct image *image;
};

struct sentinel_hooks {
    /* Whether the process's records are to be dropped. */
    bool (*is_ignored)(void *context, uint32_t pid);
    /* Is called just before the events of a crash. */
    void (*dying)(void *context, const struct dying_program *program);
    /* Is called at some execs, among them all of a program that tracer_await_program() has named. */
    void (*program_started)(void *context, uint32_t pid, uint64_t identity);
    void *context;
};

/* Lists every process in the sentinel's scope. The caller frees the vector. */
process_figures_vec tracer_measure_processes(const struct tracer *tracer);
/* Takes those of that list that are to be watched. To be called about once a second. */
void tracer_watch(struct tracer *tracer, const process_figures_vec *processes);
/* Returns the labels of a process that was in the last call of tracer_watch(). They stay the tracer's. */
const string_vec *tracer_labels(const struct tracer *tracer, uint32_t pid);
/* Says whether the hooks are to hear of each start of a program. */
void tracer_await_program(struct tracer *tracer, uint64_t identity, bool is_awaited);
/* Copies what an earlier sentinel knows of the growth of each process. */
void tracer_take_over(struct tracer *tracer, const struct tracer *earlier);

struct process_growth {
    uint32_t pid;
    const char *name;
    const string_vec *labels;
    growth_vec stacks; /* the stack 0 stands for growth that was not sampled */
};

typedef VEC(struct process_growth) process_growth_vec;

/* Returns each process that has grown. The names and labels are good until the next poll. The caller frees
 * the vector, and each one's stacks. */
process_growth_vec tracer_read_growth(struct tracer *tracer);
/* Whether page faults go unsampled just now, to stay within the share of time. */
bool tracer_is_sampling_suspended(const struct tracer *tracer);
