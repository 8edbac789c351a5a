#include "trace/counters.h"

#include <inttypes.h>

struct counters {
    uint64_t lost_reported; /* records */
};

static void report_lost_records(struct tracer *tracer)
{
    struct counters *counters = tracer->states[ACTIVITY_COUNTERS];
    uint64_t lost = tracer->kernel->control->lost;
    if (lost > counters->lost_reported) {
        emit(&tracer->emitter,
             (struct event){.type = EVENT_LOSS, .loss.count = lost - counters->lost_reported});
        emit_blind_spot(&tracer->emitter,
                        "events were lost, so some history is missing; a larger --buffer may help");
    }
    counters->lost_reported = lost;
}

/* The emitter sends each text only once, so a counter need not be reset. */
static void report(struct tracer *tracer)
{
    const struct hw_control *control = tracer->kernel->control;
    report_lost_records(tracer);
    vec_each(problem, &tracer->modules.problems)
        emit_blind_spot(&tracer->emitter, "%s", *problem);
    string_vec_free(&tracer->modules.problems);
    if (control->pauses_missed)
        emit_blind_spot(&tracer->emitter,
                        "the tracer did not answer in time, so new code may have run before it was probed");
    if (control->pauses_refused)
        emit_blind_spot(&tracer->emitter,
                        "more than %u threads needed the tracer at once, so some processes were not "
                        "examined at their exit or fork, or ran new code before it was probed",
                        programs_max_paused_threads());
    if (control->short_copies)
        emit_blind_spot(&tracer->emitter,
                        "some stacks may be cut short, as the program outran the tracer and "
                        "this kernel cannot slow it; a larger --buffer may help");
    if (descriptor_shortages())
        emit_blind_spot(&tracer->emitter,
                        "the tracer ran out of file descriptors, so it has missed some code, threads or "
                        "names; raise `ulimit -n` from %" PRIu64,
                        descriptor_limit());
    if (control->failures || tracer->kernel->failures)
        emit_blind_spot(&tracer->emitter,
                        "the kernel has refused some reads or updates, so a crash or a guarded "
                        "block may have been missed");
    if (control->untracked)
        emit_blind_spot(&tracer->emitter, "some children are not traced: the limit is %d processes at a time",
                        HW_MAX_PROCESSES);
}

static const struct activity counters_activity = {
    .id = ACTIVITY_COUNTERS,
    .state_size = sizeof(struct counters),
    .tick = report,
    .stop = report,
};

void counters_add(struct tracer *tracer)
{
    tracer_add_activity(tracer, &counters_activity);
}
