#include "trace/memory/growing_holders.h"

#include "base/progress.h"
#include "examine/holders/holder_progress.h"
#include "examine/holders/holder_search.h"
#include "target/processes.h"

/* A family of many workers would take too long. So only its first processes are read at the start, and as
 * many of those that come later at the end. */
#define MOST_PROCESSES 16
#define LEAST_LATER_PROCESS (16 << 20) /* bytes of anonymous memory */

struct holders_session {
    size_t baselines, later_processes;
};

static struct holders_session *state_of(const struct tracer *tracer)
{
    return tracer->states[ACTIVITY_GROWING_HOLDERS];
}

static struct holder_baseline *baseline_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_GROWING_HOLDERS];
}

/* At the start this takes the baseline, and otherwise it emits the holders. */
static void read_holders(struct tracer *tracer, struct tracee *tracee, bool is_at_start)
{
    uint32_t tid = process_any_thread(tracee->pid);
    struct target memory = tracee_target(tracer, tracee, tid);
    struct holder_progress progress = {.pid = tracee->pid};
    struct holder_search_options options = {.progress = holder_progress_listener(&progress)};
    struct holder_search *search = NULL;
    if (live_target_open(&memory))
        search = holder_search_open(&tracee->examined, &memory, options);
    if (search && is_at_start)
        *baseline_of(tracee) = holder_search_baseline(search);
    else if (search)
        holder_search_emit(search, baseline_of(tracee));
    holder_search_close(search);
    live_target_close(&memory);
    progress_clear();
}

static struct attach_failure attach(struct tracer *tracer, struct tracee *tracee)
{
    if (state_of(tracer)->baselines++ < MOST_PROCESSES)
        read_holders(tracer, tracee, /*is_at_start=*/true);
    return (struct attach_failure){0};
}

static bool is_worth_reading(struct tracer *tracer, struct tracee *tracee)
{
    if (baseline_of(tracee)->is_taken)
        return true;
    struct resident_size size;
    if (tracee->shares_memory || !process_read_resident(tracee->pid, &size) ||
        size.anonymous < LEAST_LATER_PROCESS)
        return false;
    if (state_of(tracer)->later_processes++ < MOST_PROCESSES)
        return true;
    emit_blind_spot(&tracer->emitter,
                    "the holders of some processes are left out, since there are many; give "
                    "`heapwarden memory` the PID of one");
    return false;
}

static void detach(struct tracer *tracer, struct tracee *tracee)
{
    if (is_worth_reading(tracer, tracee))
        read_holders(tracer, tracee, /*is_at_start=*/false);
}

static void forget_program(struct tracee *tracee)
{
    holder_baseline_free(baseline_of(tracee));
}

static const struct activity growing_holders_activity = {
    .id = ACTIVITY_GROWING_HOLDERS,
    .state_size = sizeof(struct holders_session),
    .process_state_size = sizeof(struct holder_baseline),
    .attach = attach,
    .detach = detach,
    .forget_program = forget_program,
};

void growing_holders_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &growing_holders_activity);
}
