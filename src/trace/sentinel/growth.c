#include "trace/sentinel/growth.h"

#include <errno.h>

#include "base/allowance.h"
#include "examine/memory/sampled_pages.h"
#include "model/stack.h"
#include "probe/fault_events.h"
#include "probe/feature_overrides.h"
#include "target/processes.h"
#include "trace/memory/fault_stack.h"
#include "trace/processes/announce.h"
#include "trace/processes/image_update.h"
#include "trace/stacks/record_stack.h"
#include "trace/stacks/sent_stacks.h"

/* In nanoseconds: what the perf event and our program add to any fault, and a walk to one that is sampled. */
#define FAULT_COST 150
#define SAMPLE_COST (10 * MICROSECOND)
#define MOST_SAVED (2 * SECOND)
/* The samples may be off by this much, or by a tenth, without anything having been missed. */
#define SAMPLING_ERROR (8 << 20)

struct fault_sampling {
    fd_vec events;
    const char *cgroup;
    struct allowance allowance;
    uint64_t faults_charged;
    bool is_suspended;
    uint64_t suspended_at, resumed_at; /* by the clock, of the latest suspension and resumption; or 0 */
};

struct sampled_process {
    struct sampled_pages pages;
    uint64_t anonymous;       /* its latest size in bytes */
    uint64_t least_anonymous; /* from which its growth is counted; 0 until it has been measured */
    uint32_t image_epoch;     /* the code epoch in which its image was last read */
    bool has_unnamed_samples; /* it had ended by the time that we came to read its image */
};

static struct fault_sampling *state_of(const struct tracer *tracer)
{
    assert(tracer->states[ACTIVITY_SENTINEL_GROWTH]);
    return tracer->states[ACTIVITY_SENTINEL_GROWTH];
}

static struct sampled_process *process_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_SENTINEL_GROWTH];
}

void sentinel_growth_note_size(struct tracee *tracee, uint64_t anonymous)
{
    struct sampled_process *process = process_of(tracee);
    process->anonymous = anonymous;
    if (!process->least_anonymous || anonymous < process->least_anonymous)
        process->least_anonymous = MAX(anonymous, 1);
}

void sentinel_growth_note_cleared_image(struct tracee *tracee)
{
    process_of(tracee)->image_epoch = 0;
}

void sentinel_growth_take_over(struct tracer *tracer, struct tracee *tracee, const struct tracer *earlier,
                               const struct tracee *before)
{
    struct sampled_process *to = process_of(tracee);
    const struct sampled_process *from = process_of(before);
    struct map copied_stacks = {0}; /* from an id in the earlier catalog to one in ours */
    to->least_anonymous = from->least_anonymous;
    to->pages.halvings = from->pages.halvings;
    map_each(sample, &from->pages.stack_at) {
        struct map_entry *copy = map_put(&copied_stacks, sample->value);
        if (!copy->value)
            copy->value = stack_copy(tracer->catalog, earlier->catalog, (uint32_t)sample->value);
        map_put(&to->pages.stack_at, sample->key)->value = copy->value;
    }
    /* Its files will have to name these frames. */
    if (copied_stacks.count)
        tracee_announce_if_new(tracer, tracee);
    map_free(&copied_stacks);
    state_of(tracer)->allowance.paid_until = state_of(earlier)->allowance.paid_until;
    state_of(tracer)->resumed_at =
        state_of(earlier)->is_suspended ? clock_now() : state_of(earlier)->resumed_at;
}

/* BPF gives a process a new epoch when its code has changed. */
static void follow_code(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    struct sampled_process *process = process_of(tracee);
    bool has_new_code = process->image_epoch != record->epoch;
    process->image_epoch = record->epoch;
    if (has_new_code && tracee->is_unannounced)
        tracee_announce_if_new(tracer, tracee);
    else if (has_new_code)
        tracee_update_image(tracer, tracee, record->tid, 0);
    bool may_have_new_python = has_new_code || tracee->python_for_bpf == HW_PYTHON_PENDING;
    if (may_have_new_python && !hw_python_slot(tracee->python_for_bpf))
        tracee_tell_bpf_of_python(tracer, tracee);
}

static void note_fault(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                       size_t size)
{
    follow_code(tracer, tracee, record);
    if (!tracee->examined.image.parts.count)
        process_of(tracee)->has_unnamed_samples = true;
    uint32_t stack = record->stack_hash ? record_stack(tracer, tracee, record, size).stack : 0;
    stack = fault_stack_complete(tracer, tracee, record, stack);
    sampled_pages_note_fault(&process_of(tracee)->pages, record->sampled_fault.address, stack);
    sentinel_growth_note_size(tracee, record->sampled_fault.anonymous_bytes);
}

static void handle_record(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          size_t size)
{
    uint64_t cpu_before = tracer_cpu_time(tracer);
    if (record->type == HW_PAGE_FAULT)
        note_fault(tracer, tracee, record, size);
    else if (record->type == HW_MOVED_AREA)
        sampled_pages_note_move(&process_of(tracee)->pages, record->move.from, record->move.to,
                                record->moved_bytes);
    else
        sent_stacks_keep_python(tracer, tracee, record, size);
    allowance_spend(&state_of(tracer)->allowance, tracer_cpu_time(tracer) - cpu_before + SAMPLE_COST);
}

static void sweep_if_affordable(struct tracer *tracer, struct tracee *tracee)
{
    struct allowance *allowance = &state_of(tracer)->allowance;
    struct sampled_pages *pages = &process_of(tracee)->pages;
    if (!pages->stack_at.count || !allowance_has_room(allowance))
        return;
    uint64_t cpu_before = tracer_cpu_time(tracer);
    struct target memory = tracee_target(tracer, tracee, process_any_thread(tracee->pid));
    if (live_target_open(&memory))
        sampled_pages_sweep(pages, &memory);
    live_target_close(&memory);
    allowance_spend(allowance, tracer_cpu_time(tracer) - cpu_before);
}

/* A kill leaves no time for a sweep. So one is due whenever a quarter of the samples is new, or they stand
 * for twice as much as the process has. */
static bool is_sweep_due(const struct sampled_process *process)
{
    size_t samples = process->pages.stack_at.count;
    uint64_t sampled_bytes = samples * (HW_GROWTH_STRIDE << process->pages.halvings);
    bool has_shrunk = sampled_bytes / 2 > process->anonymous + SAMPLING_ERROR;
    return process->pages.unswept > samples / 4 || has_shrunk;
}

static void charge_for_faults(struct fault_sampling *sampling)
{
    uint64_t faults = fault_events_count(&sampling->events);
    allowance_spend(&sampling->allowance, excess_over(faults, sampling->faults_charged) * FAULT_COST);
    sampling->faults_charged = faults;
}

void sentinel_growth_after_listing(struct tracer *tracer)
{
    struct fault_sampling *sampling = state_of(tracer);
    charge_for_faults(sampling);
    map_each(entry, &tracer->tracees)
        if (is_sweep_due(process_of(entry->pointer)))
            sweep_if_affordable(tracer, entry->pointer);
    bool must_suspend = sampling->events.count && !allowance_has_room(&sampling->allowance);
    if (must_suspend != sampling->is_suspended)
        fault_events_enable(&sampling->events, !must_suspend);
    if (must_suspend && !sampling->is_suspended)
        sampling->suspended_at = clock_now();
    if (sampling->is_suspended && !must_suspend)
        sampling->resumed_at = clock_now();
    sampling->is_suspended = must_suspend;
}

bool sentinel_growth_is_suspended(const struct tracer *tracer)
{
    return state_of(tracer)->is_suspended;
}

/* The growth that the samples do not account for, or 0 if that is within their error. */
static uint64_t unsampled_growth(const growth_vec *stacks, uint64_t grown)
{
    uint64_t sampled = 0;
    vec_each(growth, stacks)
        sampled += growth->bytes;
    uint64_t unsampled = excess_over(grown, sampled);
    return unsampled > MAX(SAMPLING_ERROR, grown / 10) ? unsampled : 0;
}

growth_vec sentinel_growth_read(struct tracer *tracer, struct tracee *tracee)
{
    const struct sampled_process *process = process_of(tracee);
    sweep_if_affordable(tracer, tracee);
    growth_vec stacks = sampled_pages_growth(&process->pages, process->anonymous);
    uint64_t unsampled = unsampled_growth(&stacks, excess_over(process->anonymous, process->least_anonymous));
    if (unsampled)
        vec_push(&stacks, (struct growth){.stack = 0, .bytes = unsampled});
    return stacks;
}

void sentinel_growth_emit(struct tracer *tracer, struct tracee *tracee, uint64_t anonymous,
                          uint64_t started_at)
{
    const struct fault_sampling *sampling = state_of(tracer);
    const struct sampled_process *process = process_of(tracee);
    growth_vec stacks = sampled_pages_growth(&process->pages, anonymous);
    bool has_lived_through_suspension = sampling->is_suspended || sampling->resumed_at > started_at;
    /* Without samples, its size may first have been measured when it was nearly at its limit. */
    bool has_started_unsampled = sampling->suspended_at && started_at > sampling->suspended_at;
    uint64_t grown = has_started_unsampled ? anonymous : excess_over(anonymous, process->least_anonymous);
    if (has_lived_through_suspension && unsampled_growth(&stacks, grown))
        emit_blind_spot(&tracer->emitter,
                        "some or all of the growth of %s has no stacks, as the budget for sampling page "
                        "faults was spent; a larger --budget may help",
                        tracee->name);
    if (process->has_unnamed_samples)
        emit_blind_spot(&tracer->emitter,
                        "%s was killed before its code could be read, so some or all of its growth has no "
                        "names; `heapwarden run --light` reads the code from the start",
                        tracee->name);
    vec_each(growth, &stacks)
        tracee_emit(
            tracer, tracee,
            (struct event){.type = EVENT_GROWTH, .stack = growth->stack, .growth.bytes = growth->bytes});
    vec_free(&stacks);
}

static void begin(struct tracer *tracer)
{
    struct fault_sampling *sampling = state_of(tracer);
    if (sampling->allowance.share <= 0)
        return;
    if (!fault_events_open_on_cpus(tracer->kernel, sampling->cgroup, &sampling->events))
        emit_blind_spot(&tracer->emitter, "page faults cannot be sampled, so growth has no stacks: %s",
                        strerror(errno));
}

static void close_events(struct tracer *tracer)
{
    fd_vec *events = &state_of(tracer)->events;
    fds_close_first(events, events->count);
    vec_free(events);
}

static void forget_program(struct tracee *tracee)
{
    map_free(&process_of(tracee)->pages.stack_at);
}

static const struct activity sentinel_growth_activity = {
    .id = ACTIVITY_SENTINEL_GROWTH,
    .state_size = sizeof(struct fault_sampling),
    .process_state_size = sizeof(struct sampled_process),
    .begin = begin,
    .close = close_events,
    .on_record = {[HW_PAGE_FAULT] = handle_record,
                  [HW_MOVED_AREA] = handle_record,
                  [HW_COPY] = handle_record,
                  [HW_PYTHON_CODE] = handle_record,
                  [HW_PYTHON_STACK] = handle_record},
    .forget_program = forget_program,
};

void sentinel_growth_add(struct tracer *tracer, const char *cgroup, double share)
{
    struct fault_sampling *sampling = tracer_add_activity(tracer, &sentinel_growth_activity);
    sampling->cgroup = cgroup;
    /* It takes millions of faults to spend the savings, so a test of what follows asks for smaller ones. */
    uint64_t most_saved = feature_is_disabled("large savings") ? MOST_SAVED / 100 : MOST_SAVED;
    sampling->allowance = (struct allowance){.share = share, .most_saved = most_saved};
}
