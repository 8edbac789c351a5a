#include "trace/sentinel/growth.h"

#include <errno.h>

#include "model/stack.h"
#include "probe/fault_events.h"
#include "target/processes.h"
#include "trace/processes/announce.h"
#include "trace/processes/image_update.h"
#include "trace/stacks/record_stack.h"
#include "trace/stacks/sent_stacks.h"

/* What the event and our program add to a fault that is not sampled, and a walk to one that is. */
#define FAULT_COST 150
#define SAMPLE_COST (10 * MICROSECOND)
#define MOST_SAVED (2 * SECOND)
#define LEAST_UNSAMPLED (8 << 20)

void standing_growth_begin(struct tracer *tracer)
{
    tracer->sampling.allowance = (struct allowance){tracer->options.fault_share, MOST_SAVED, 0};
    if (tracer->options.fault_share > 0 &&
        !fault_events_open_on_cpus(tracer->kernel, tracer->options.cgroup, &tracer->fault_events))
        emit_blind_spot(&tracer->emitter, "page faults cannot be sampled, so growth has no stacks: %s",
                        strerror(errno));
}

bool tracer_rests_from_sampling(const struct tracer *tracer)
{
    return tracer->sampling.is_resting;
}

void standing_growth_take_over(struct tracer *tracer, struct tracee *tracee, const struct tracer *earlier,
                               const struct tracee *before)
{
    struct map copies = {0};
    tracee->grown.least_anonymous = before->grown.least_anonymous;
    tracee->grown.pages.halvings = before->grown.pages.halvings;
    map_each(sample, &before->grown.pages.stack_at) {
        struct map_entry *copy = map_put(&copies, sample->value);
        if (!copy->value)
            copy->value = stack_copy(tracer->catalog, earlier->catalog, (uint32_t)sample->value);
        map_put(&tracee->grown.pages.stack_at, sample->key)->value = copy->value;
    }
    /* Its files will have to name these frames. */
    if (copies.count)
        tracee_meet_if_stranger(tracer, tracee);
    map_free(&copies);
    tracer->sampling.allowance.paid_until = earlier->sampling.allowance.paid_until;
}

static void follow_code(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    bool has_changed = tracee->grown.listed_epoch != record->epoch;
    if (has_changed && tracee->sighted.is_stranger)
        tracee_meet_if_stranger(tracer, tracee);
    else if (has_changed)
        tracee_sync(tracer, tracee, record->tid, 0);
    tracee->grown.listed_epoch = record->epoch;
    if (!hw_python_slot(tracee->python_for_bpf) &&
        (has_changed || tracee->python_for_bpf == HW_PYTHON_PENDING))
        tracee_tell_bpf_of_python(tracer, tracee);
}

void standing_growth_note_size(struct tracee *tracee, uint64_t anonymous)
{
    struct standing_growth *grown = &tracee->grown;
    grown->anonymous = anonymous;
    grown->least_anonymous =
        MAX(grown->least_anonymous ? MIN(grown->least_anonymous, anonymous) : anonymous, 1);
}

void standing_growth_handle_record(struct tracer *tracer, struct tracee *tracee,
                                   const struct hw_record *record, size_t size)
{
    uint64_t start = tracer_cpu_time(tracer);
    if (record->type == HW_COPY) {
        python_keep_copy(tracee, record);
    } else if (record->type == HW_PYTHON_CODE) {
        python_keep_code(tracer, tracee, record);
    } else if (record->type == HW_PYTHON_STACK) {
        python_keep_calls(tracer, tracee, record, size);
    } else if (record->type == HW_MOVED_AREA) {
        sampled_pages_note_move(&tracee->grown.pages, record->move.from, record->move.to,
                                record->moved_bytes);
    } else {
        follow_code(tracer, tracee, record);
        uint32_t stack = record->stack_hash ? record_stack(tracer, tracee, record, size).stack : 0;
        if (record->type == HW_PAGE_FAULT) {
            sampled_pages_note_fault(&tracee->grown.pages, record->sampled_fault.address, stack);
            standing_growth_note_size(tracee, record->sampled_fault.anonymous_bytes);
        }
    }
    allowance_spend(&tracer->sampling.allowance, tracer_cpu_time(tracer) - start + SAMPLE_COST);
}

static void sweep(struct tracer *tracer, struct tracee *tracee)
{
    uint64_t start = tracer_cpu_time(tracer);
    struct target memory = tracee_target(tracer, tracee, process_any_thread(tracee->pid));
    if (live_target_open(&memory))
        sampled_pages_sweep(&tracee->grown.pages, &memory);
    live_target_close(&memory);
    allowance_spend(&tracer->sampling.allowance, tracer_cpu_time(tracer) - start);
}

/* A kill leaves no time for a sweep, so one is due whenever a good part of the samples is new. */
void standing_growth_do_chores(struct tracer *tracer)
{
    struct fault_sampling *sampling = &tracer->sampling;
    uint64_t faults = fault_events_count(&tracer->fault_events);
    allowance_spend(&sampling->allowance, (faults - MIN(faults, sampling->faults_paid)) * FAULT_COST);
    sampling->faults_paid = faults;
    map_each(entry, &tracer->tracees) {
        const struct standing_growth *grown = &((struct tracee *)entry->pointer)->grown;
        size_t samples = grown->pages.stack_at.count;
        bool has_shrunk =
            samples * (HW_GROWTH_STRIDE << grown->pages.halvings) / 2 > grown->anonymous + LEAST_UNSAMPLED;
        if (samples && (grown->pages.unswept > samples / 4 || has_shrunk) &&
            allowance_has_room(&sampling->allowance))
            sweep(tracer, entry->pointer);
    }
    bool must_rest = tracer->fault_events.count && !allowance_has_room(&sampling->allowance);
    if (must_rest != sampling->is_resting)
        fault_events_enable(&tracer->fault_events, !must_rest);
    if (sampling->is_resting)
        sampling->rested_until = clock_now();
    sampling->is_resting = must_rest;
}

static growth_vec growth_of(const struct tracee *tracee)
{
    growth_vec stacks = sampled_pages_growth(&tracee->grown.pages, tracee->grown.anonymous);
    uint64_t all = tracee->grown.anonymous - MIN(tracee->grown.anonymous, tracee->grown.least_anonymous),
             rest = all;
    vec_each(growth, &stacks)
        rest -= MIN(rest, growth->bytes);
    if (rest > MAX(LEAST_UNSAMPLED, all / 10))
        vec_push(&stacks, (struct growth){.bytes = rest});
    return stacks;
}

void standing_growth_tell(struct tracer *tracer, struct tracee *tracee, uint64_t anonymous)
{
    if (tracer->sampling.is_resting || tracer->sampling.rested_until > tracee->started)
        emit_blind_spot(&tracer->emitter,
                        "some or all of the growth of %s has no stacks, as the budget for sampling page "
                        "faults was spent; a larger --budget may help",
                        tracee->name);
    growth_vec stacks = sampled_pages_growth(&tracee->grown.pages, anonymous);
    vec_each(growth, &stacks)
        emit(&tracer->emitter, (struct event){.type = EVENT_GROWTH,
                                              .pid = tracee->pid,
                                              .tid = tracee->pid,
                                              .stack = growth->stack,
                                              .growth.bytes = growth->bytes});
    vec_free(&stacks);
}

process_growth_vec tracer_read_growth(struct tracer *tracer)
{
    process_growth_vec processes = {0};
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        if (tracee->hang.seemed_gone)
            continue;
        if (tracee->grown.pages.stack_at.count && allowance_has_room(&tracer->sampling.allowance))
            sweep(tracer, tracee);
        struct process_growth process = {tracee->pid, tracee->name, &tracee->sighted.labels,
                                         growth_of(tracee)};
        if (process.stacks.count)
            vec_push(&processes, process);
    }
    return processes;
}
