/* Inside trace: what all the activities of a session share. activity.h explains those, and tracing.h is the
 * interface for the layers above.
 *
 * There are two kinds of time. "By the clock" is clock_now(), which records carry too. The *session's time*
 * starts at 0, moves in whole ticks and only as far as the ring has been read, and is what events carry. */
#pragma once

#include "base/clock.h"
#include "base/files.h"
#include "examine/heap/heap_exam.h"
#include "model/model.h"
#include "probe/probes.h"
#include "target/live.h"
#include "trace/tracee.h"

typedef VEC(const struct activity *) activity_vec;

/* What the activities need of BPF and of the parser. They fill it in as they are added. */
struct tracer_setup {
    struct kernel_options kernel;
    struct probe_policy probes;
    enum heap_sites heap_sites;     /* at the start */
    const pool_function_vec *pools; /* or NULL */
};

/* The options that concern many activities: see struct tracer_options. */
struct tracer_settings {
    uint32_t depth;
    uint64_t hang_timeout;
    bool no_python;
    bool is_for_agent;
};

/* How long tracer_poll() sleeps, and what decides that. */
struct poll_timing {
    uint64_t next_wait;      /* 0 while the ring has a backlog */
    uint64_t idle_wait;      /* an activity that needs to run more often lowers it */
    uint64_t next_tick;      /* these two in the session's time */
    uint64_t rule_learnt_at; /* when BPF was last given a new unwind rule */
};

struct tracer {
    struct tracer_settings settings;
    struct tracer_setup setup;

    activity_vec activities;
    void *states[ACTIVITY_COUNT];
    /* Made from the list, so that a record costs nothing for the activities that do not want it. */
    VEC(record_hook *) record_hooks[RECORD_TYPES];
    activity_vec block_watchers; /* those with a hook for heap calls */
    bool has_changed_needs;      /* a hook sets this to have the list indexed again, after the poll */

    const struct model *model;
    struct catalog *catalog;
    struct emitter emitter; /* it keeps the session's time */
    uint64_t origin;        /* the clock at the session's time 0 */
    struct poll_timing poll;

    struct kernel *kernel;
    struct probes *probes; /* NULL in a session that sets no uprobes */
    struct modules modules;
    struct examiner examiner;
    struct thread_lister lister;

    struct map tracees;           /* by pid */
    struct tracee *latest_sender; /* saves a lookup for most records; may be NULL */
    size_t traced_count;          /* of the tracees with `is_traced` */
};

/* ---- Activities ---- */

/* Appends an activity to the list, before BPF is loaded. Returns its zeroed state, or NULL if it has none. */
void *tracer_add_activity(struct tracer *tracer, const struct activity *activity);
/* Once BPF is loaded: drops the activities that are not needed, and indexes the hooks of the others. */
void tracer_index_activities(struct tracer *tracer);
/* Frees the tracees, closes the activities and frees their states. */
void tracer_close_activities(struct tracer *tracer);

/* Calls a hook of each activity in a vector that has it. */
#define activities_call(activities, hook, ...)                                                               \
    do {                                                                                                     \
        vec_each(activity_, activities)                                                                      \
            if ((*activity_)->hook)                                                                          \
                (*activity_)->hook(__VA_ARGS__);                                                             \
    } while (0)

/* Gives a record to each activity that wants its type. The last may have removed the tracee. */
static inline void tracer_deliver(struct tracer *tracer, struct tracee *tracee,
                                  const struct hw_record *record, size_t size)
{
    assert(record->type < RECORD_TYPES);
    vec_each(hook, &tracer->record_hooks[record->type])
        (*hook)(tracer, tracee, record, size);
}

/* ---- Time ---- */

/* The session's time. */
static inline uint64_t tracer_now(const struct tracer *tracer)
{
    return tracer->emitter.time;
}

/* Moves the session's time forward to a reading of the clock, but never back. */
static inline void tracer_advance(struct tracer *tracer, uint64_t clock)
{
    if (clock >= tracer->origin + tracer_now(tracer) + TICK)
        tracer->emitter.time = (clock - tracer->origin) / TICK * TICK;
}

/* What budgets are charged in. By the wall clock, waiting for a processor would use them up on just the
 * busiest hosts. */
static inline uint64_t tracer_cpu_time(const struct tracer *tracer)
{
    return clock_read(CLOCK_THREAD_CPUTIME_ID) + parser_cpu_time(tracer->modules.parser);
}

/* ---- BPF ---- */

/* Without a ring, BPF only lists threads, and follows no process. */
static inline bool tracer_has_ring(const struct tracer *tracer)
{
    return tracer->kernel->ring != NULL;
}

/* Whether there are probes, on a kernel that cannot pause a thread in one: see probing/unpaused.h. */
static inline bool tracer_lacks_pauses(const struct tracer *tracer)
{
    return tracer->probes && tracer->kernel->support == SUPPORT_OLD;
}

static inline bool record_is_heap_call(const struct hw_record *record)
{
    return record->type == HW_ALLOC || record->type == HW_FREE;
}

/* Releases the thread that the record has paused, if any. A nonzero `epoch` becomes its process's. */
void tracer_resume(struct tracer *tracer, const struct hw_record *record, uint32_t epoch);
/* Reads the chunks that came with a record and, if that has paused its thread, the live process. */
struct target tracer_record_target(const struct tracer *tracer, const struct hw_record *record,
                                   const void *chunks, size_t size);

/* ---- Tracees ---- */

/* Returns NULL if there is none. */
struct tracee *tracee_find(const struct tracer *tracer, uint32_t pid);
/* Replaces any earlier tracee with that pid. */
struct tracee *tracee_add(struct tracer *tracer, uint32_t pid, bool is_traced);
/* Frees it. */
void tracee_remove(struct tracer *tracer, struct tracee *tracee);
/* These two are for one that is not to be among the tracer's. */
struct tracee *tracee_new(struct tracer *tracer, uint32_t pid);
void tracee_free(const struct tracer *tracer, struct tracee *tracee);
/* Drops all that was known of its program, as at an exec. */
void tracee_forget_program(const struct tracer *tracer, struct tracee *tracee);
/* From now on it is only watched from outside. */
void tracee_stop_tracing(struct tracer *tracer, struct tracee *tracee);
/* For a loop that may add or remove tracees. The caller frees the vector. */
u32_vec tracer_list_pids(const struct tracer *tracer);

/* `name` need not end within its HW_NAME_SIZE bytes. */
void tracee_set_name(struct tracee *tracee, const char *name);
/* Sends an event that is about the whole process, and fills in its pid and tid. */
void tracee_emit(struct tracer *tracer, const struct tracee *tracee, struct event event);
/* Tells the model that calls may have been missed, so that it accuses nobody on the history so far. */
void tracee_discard_history(struct tracer *tracer, const struct tracee *tracee);
/* What the model has of its address space, or NULL. */
const struct space *tracee_space(const struct tracer *tracer, const struct tracee *tracee);
/* The same, with all else that an examination of its heap needs. */
struct heap_knowledge tracee_heap(const struct tracer *tracer, const struct tracee *tracee);

/* Looks for its Python interpreter, and returns as python_find() does. */
uint32_t tracee_find_python(struct tracer *tracer, struct tracee *tracee);
/* The same, and tells BPF at once. It is for when no thread is paused, whose resumption would tell it. */
void tracee_tell_bpf_of_python(struct tracer *tracer, struct tracee *tracee);

static inline bool tracee_has_probes(const struct tracer *tracer, const struct tracee *tracee)
{
    return tracer->probes && tracee->is_traced && !tracee->is_withdrawn;
}

static inline bool tracee_has_heap_probes(const struct tracer *tracer, const struct tracee *tracee)
{
    return tracee_has_probes(tracer, tracee) && probes_have_heap_sites(tracer->probes);
}

/* Reads the live process through one of its threads. */
static inline struct target tracee_target(const struct tracer *tracer, const struct tracee *tracee,
                                          uint32_t tid)
{
    return live_target(tracee->pid, tid, &tracer->lister);
}

/* ---- Sizes ---- */

static inline uint64_t round_up_to_pages(uint64_t size)
{
    return (size + page_size() - 1) / page_size() * page_size();
}

/* By how much `size` exceeds `base`, or 0 if it does not. */
static inline uint64_t excess_over(uint64_t size, uint64_t base)
{
    return size > base ? size - base : 0;
}
