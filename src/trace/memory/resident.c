#include "trace/memory/resident.h"

#include "examine/memory/peak.h"
#include "target/processes.h"
#include "trace/memory/mapping_use.h"

/* Samples come at this interval, or less often if there are many processes. */
#define SAMPLE_INTERVAL (50 * MILLISECOND)
#define TIME_FOR_EACH_PROCESS MILLISECOND
/* With a ledger, a smaller gap is the normal overhead of a process, and needs no survey. */
#define LEAST_GAP (16 << 20)
/* Traced threads may be waiting for us during a survey. So one has a limit, and the next waits for so many
 * times as long as it took. */
#define SURVEY_LIMIT SECOND
#define SURVEY_DELAY_FACTOR 20

struct resident {
    struct resident_parameters parameters;
    uint64_t next_sample; /* in the session's time */
    uint64_t next_survey; /* by the clock */
};

/* The *gap* is the anonymous memory that the live blocks do not account for. */
struct resident_process {
    uint64_t reported_size;
    uint64_t size_at_measurement;          /* when the program's own mappings were last measured */
    uint64_t next_measurement;             /* by the clock */
    uint64_t gap_at_sample, gap_at_survey; /* the latest of each */
};

static struct resident *state_of(const struct tracer *tracer)
{
    return tracer->states[ACTIVITY_RESIDENT];
}

static struct resident_process *process_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_RESIDENT];
}

void resident_survey(struct tracer *tracer, struct tracee *tracee, struct survey_options options,
                     uint16_t flags)
{
    struct target memory = tracee_target(tracer, tracee, process_any_thread(tracee->pid));
    event_vec figures = {0};
    tracee_find_python(tracer, tracee);
    if (live_target_open(&memory))
        figures = memory_survey(&tracee->examined, &memory, &options);
    live_target_close(&memory);
    peak_add_figure(&figures, tracee->pid);
    memory_survey_emit(&tracer->emitter, tracee->pid, &figures,
                       (struct event){.type = EVENT_SURVEY, .flags = flags});
}

static bool is_survey_due(const struct resident *resident, const struct resident_process *process,
                          uint64_t gap, bool is_last)
{
    if (resident->parameters.has_ledger && gap < LEAST_GAP)
        return false;
    bool has_grown_by_quarter = gap >= process->gap_at_survey + process->gap_at_survey / 4;
    return has_grown_by_quarter && (is_last || clock_now() >= resident->next_survey);
}

static void survey_briefly(struct tracer *tracer, struct tracee *tracee, const struct space *space)
{
    struct resident *resident = state_of(tracer);
    uint64_t start = clock_now();
    struct survey_options options = {resident->parameters.has_ledger ? &space->heap.ledger : NULL,
                                     .deadline = start + SURVEY_LIMIT, .is_brief = true};
    resident_survey(tracer, tracee, options, 0);
    uint64_t end = clock_now();
    resident->next_survey = end + SURVEY_DELAY_FACTOR * (end - start);
}

static bool has_memory_to_sample(const struct tracee *tracee)
{
    bool runs_its_program = !tracee->is_launcher && !tracee->is_ending;
    return tracee->is_traced && runs_its_program && !tracee->shares_memory;
}

/* A mapping seldom gains or loses pages while the process's size stays the same. */
static void measure_mappings_if_due(struct tracer *tracer, struct tracee *tracee, bool is_last)
{
    struct resident_process *process = process_of(tracee);
    uint64_t start = clock_now();
    if (!is_last && start < process->next_measurement)
        return;
    mapping_use_measure(tracer, tracee, process->size_at_measurement == process->reported_size);
    process->size_at_measurement = process->reported_size;
    uint64_t end = clock_now();
    process->next_measurement = end + SURVEY_DELAY_FACTOR * (end - start);
}

/* `is_last` says that there will be no other chance. */
static void sample(struct tracer *tracer, struct tracee *tracee, bool is_last)
{
    const struct resident *resident = state_of(tracer);
    struct resident_process *process = process_of(tracee);
    const struct space *space = tracee_space(tracer, tracee);
    struct resident_size size;
    if (!space || !has_memory_to_sample(tracee) || !process_read_resident(tracee->pid, &size))
        return;
    if (size.all != process->reported_size) {
        process->reported_size = size.all;
        tracee_emit(tracer, tracee, (struct event){.type = EVENT_RESIDENT, .figure.bytes = size.all});
    }
    measure_mappings_if_due(tracer, tracee, is_last);

    uint64_t gap = excess_over(size.anonymous, space->heap.live_bytes);
    /* For a moment, the gap includes blocks whose records are still in the ring. So it must show twice. */
    uint64_t lasting_gap = gap;
    if (resident->parameters.has_ledger && !is_last)
        lasting_gap = MIN(gap, process->gap_at_sample);
    process->gap_at_sample = gap;
    if (is_survey_due(resident, process, lasting_gap, is_last)) {
        process->gap_at_survey = lasting_gap;
        survey_briefly(tracer, tracee, space);
    }
}

static void tick(struct tracer *tracer)
{
    struct resident *resident = state_of(tracer);
    if (tracer_now(tracer) < resident->next_sample)
        return;
    map_each(entry, &tracer->tracees)
        sample(tracer, entry->pointer, /*is_last=*/false);
    uint64_t interval = MAX(SAMPLE_INTERVAL, tracer->tracees.count * TIME_FOR_EACH_PROCESS);
    resident->next_sample = tracer_now(tracer) + interval;
}

static void handle_exit_call(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    (void)size;
    if (kernel_is_paused(tracer->kernel, record))
        sample(tracer, tracee, /*is_last=*/true);
}

static void before_stop(struct tracer *tracer)
{
    if (state_of(tracer)->parameters.samples_at_stop)
        map_each(entry, &tracer->tracees)
            sample(tracer, entry->pointer, /*is_last=*/true);
}

static const struct activity resident_activity = {
    .id = ACTIVITY_RESIDENT,
    .state_size = sizeof(struct resident),
    .process_state_size = sizeof(struct resident_process),
    .tick = tick,
    .before_stop = before_stop,
    .on_record = {[HW_EXIT_CALL] = handle_exit_call},
};

void resident_add(struct tracer *tracer, struct resident_parameters parameters)
{
    struct resident *resident = tracer_add_activity(tracer, &resident_activity);
    resident->parameters = parameters;
}
