/* Inside trace: the state that its parts share. */
#pragma once

#include "base/allowance.h"
#include "base/files.h"
#include "examine/heap/heap_exam.h"
#include "examine/stacks/latest_stack.h"
#include "model/model.h"
#include "probe/probes.h"
#include "target/live.h"
#include "trace/options.h"
#include "trace/tracee.h"

/* guards.c's. */
struct guard_progress {
    struct map stacks; /* that match, by id + 1 */
    uint64_t blocks;   /* from those */
    uint64_t watched;
    uint64_t last_turn;
    bool has_watchpoints;
};

/* standing_growth.c's. */
struct fault_sampling {
    struct allowance allowance;
    uint64_t faults_paid;
    uint64_t rested_until;
    bool is_resting;
};

/* file_release.c's. */
struct file_release {
    int mount_watch;
    uint64_t next_at;
    uint64_t eager_until; /* something has been unmounted, or mounted, shortly before */
    size_t files_left;    /* after the last release */
};

struct tracer {
    struct tracer_options options;
    const struct model *model;
    struct catalog *catalog;
    struct emitter emitter; /* its time is the latest seen */
    struct modules modules;
    struct examiner examiner;
    struct latest_stack latest_stack;
    struct resumed_walk *resumed_walk;
    frame_vec walked; /* record_stack.c's, kept for its room */
    struct probes *probes;
    struct kernel *kernel;
    struct guard_progress guard;
    fd_vec fault_events;
    struct fault_sampling sampling;
    struct allowance family_allowance;
    struct map found_pool_rows;
    uint64_t next_sample; /* of resident sizes */
    uint64_t next_survey, next_sweep;
    uint64_t leaks_asked_at;
    uint64_t family_signature, next_family_snapshot;
    struct thread_lister lister;
    struct map tracees;
    struct tracee *latest;
    size_t traced_count;
    uint64_t origin; /* the clock at time 0 */
    uint64_t next_watch, next_chores;
    struct file_release release;
    uint64_t idle_wait, rule_learnt_at;
    bool has_seen_generated_code;
    uint64_t lost_reported;
};

static inline void tracer_advance(struct tracer *tracer, uint64_t clock)
{
    if (clock >= tracer->origin + tracer->emitter.time + TICK)
        tracer->emitter.time = (clock - tracer->origin) / TICK * TICK;
}

/* What budgets are charged in. By the wall clock, waiting for a processor would use them up on just the
 * busiest hosts. */
static inline uint64_t tracer_cpu_time(const struct tracer *tracer)
{
    return clock_read(CLOCK_THREAD_CPUTIME_ID) + parser_cpu_time(tracer->modules.parser);
}

/* What came before, in this process, cannot be trusted. */
void tracer_distrust(struct tracer *tracer, const struct tracee *tracee);
/* Releases the thread that the record has paused. A nonzero `epoch` becomes its process's. */
void tracer_resume(struct tracer *tracer, const struct hw_record *record, uint32_t epoch);
void tracer_check_rewrites(struct tracer *tracer);
/* Its space may be NULL. */
struct heap_knowledge tracer_heap(const struct tracer *tracer, uint32_t pid);

struct tracee *tracee_find(const struct tracer *tracer, uint32_t pid);
struct tracee *tracee_add(struct tracer *tracer, uint32_t pid, bool is_traced);
void tracee_remove(struct tracer *tracer, struct tracee *tracee);
/* As python_find(). */
uint32_t tracee_find_python(struct tracer *tracer, struct tracee *tracee);
/* Looks for it first. For a process with no paused thread, whose resumption would carry the answer. */
void tracee_tell_bpf_of_python(struct tracer *tracer, struct tracee *tracee);

static inline bool tracee_has_probes(const struct tracer *tracer, const struct tracee *tracee)
{
    return tracer->probes && tracee->is_traced && !tracee->breakpoints.is_withdrawn;
}

static inline struct target tracee_target(const struct tracer *tracer, const struct tracee *tracee,
                                          uint32_t tid)
{
    return live_target(tracee->pid, tid, &tracer->lister);
}

/* The chunks that came with a record and, while its thread is paused, all else. */
struct target tracer_record_target(const struct tracer *tracer, const struct hw_record *record,
                                   const void *chunks, size_t size);
