#include "trace/memory/growth.h"

#include "examine/memory/page_owners.h"
#include "probe/fault_events.h"
#include "target/processes.h"
#include "trace/memory/resident.h"
#include "trace/processes/attach_failure.h"
#include "trace/processes/image_update.h"
#include "trace/stacks/record_stack.h"

#define SWEEP_INTERVAL (250 * MILLISECOND)
/* A sweep reads page tables under the process's lock, so the next waits for so many times as long as it
 * took. */
#define SWEEP_DELAY_FACTOR 100
/* The loader makes a library's code executable within this time after it has mapped the file. */
#define TIME_TO_LOAD (2 * MILLISECOND)

/* All times here are by the clock. */
struct growth_session {
    fd_vec fault_events;
    uint64_t next_sweep;
};

struct growing_process {
    struct page_owners *pages; /* NULL until it is needed */
    uint64_t image_read_at;
    uint64_t mapped_file_at; /* 0 once the image has been read long enough after that */
};

static struct growth_session *state_of(const struct tracer *tracer)
{
    return tracer->states[ACTIVITY_GROWTH];
}

static struct growing_process *process_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_GROWTH];
}

static struct page_owners *pages_of(struct tracee *tracee)
{
    struct growing_process *process = process_of(tracee);
    if (!process->pages)
        process->pages = page_owners_new();
    return process->pages;
}

static bool has_own_pages(const struct tracee *tracee)
{
    return tracee->is_traced && !tracee->is_launcher && !tracee->shares_memory;
}

/* Notes the pages that it has now, which are not growth. `parent_memory` is for a new child, or NULL. */
static void read_baseline(struct tracer *tracer, struct tracee *tracee, struct target *parent_memory)
{
    struct target memory = tracee_target(tracer, tracee, process_any_thread(tracee->pid));
    if (live_target_open(&memory))
        page_owners_begin(pages_of(tracee), &memory, parent_memory);
    live_target_close(&memory);
}

static bool sample_faults(struct tracer *tracer, struct tracee *tracee)
{
    return fault_events_open(tracer->kernel, tracee->pid, &state_of(tracer)->fault_events);
}

static struct attach_failure attach(struct tracer *tracer, struct tracee *tracee)
{
    resident_survey(tracer, tracee, (struct survey_options){.is_brief = true}, SURVEY_AT_START);
    read_baseline(tracer, tracee, NULL);
    if (!sample_faults(tracer, tracee))
        return attach_failure_from_errno();
    /* In a session with probes, BPF has the process already. */
    if (tracer->probes)
        return (struct attach_failure){0};
    tracee->python_for_bpf = tracee_find_python(tracer, tracee);
    if (!kernel_add_process(tracer->kernel, tracee->pid, tracee->python_for_bpf))
        return attach_failure_from_errno();
    return (struct attach_failure){0};
}

static void forked(struct tracer *tracer, struct tracee *parent, struct tracee *child,
                   const struct hw_record *record)
{
    (void)record;
    if (child->shares_memory)
        return;
    page_owners_share_all(pages_of(parent));
    struct target parent_memory = live_target(parent->pid, parent->pid, NULL);
    bool is_parent_readable = live_target_open(&parent_memory);
    read_baseline(tracer, child, is_parent_readable ? &parent_memory : NULL);
    live_target_close(&parent_memory);
}

static void read_image(struct tracer *tracer, struct tracee *tracee, uint32_t tid)
{
    struct growing_process *process = process_of(tracee);
    uint64_t now = clock_now();
    struct code_change change = tracee_update_image(tracer, tracee, tid, 0);
    tracee->is_stale = false;
    process->image_read_at = now;
    if (now > process->mapped_file_at + TIME_TO_LOAD)
        process->mapped_file_at = 0;
    if (tracee_needs_new_epoch(tracee, change)) {
        tracee->stacks.shares_epoch = false;
        /* BPF counts a renewal as a loss. Counting it here too keeps us from taking it for one. */
        tracee->lost++;
        kernel_renew_epoch(tracer->kernel, tracee->pid);
    }
}

/* Where no probe tells of a load, the mapping of a file is the sign of one. */
static void read_image_if_outdated(struct tracer *tracer, struct tracee *tracee, uint32_t tid)
{
    if (tracee_has_probes(tracer, tracee))
        return;
    if (!tracee->examined.image.is_listed || tracee->is_stale || process_of(tracee)->mapped_file_at)
        read_image(tracer, tracee, tid);
}

/* Returns 0 for a record without one. */
static uint32_t read_stack(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                           size_t size)
{
    if (record->flags & HW_FRAMES)
        read_image_if_outdated(tracer, tracee, record->tid);
    if (!record->stack_hash || !tracee->examined.image.is_listed)
        return 0;
    return record_stack(tracer, tracee, record, size).stack;
}

static void handle_page_fault(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size)
{
    uint32_t stack = read_stack(tracer, tracee, record, size);
    if (!tracee->shares_memory)
        page_owners_note_fault(pages_of(tracee), record->tid, record->page_fault.address,
                               record->page_fault.previous_run_end, stack);
}

static void handle_new_area(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                            size_t size)
{
    struct growing_process *process = process_of(tracee);
    uint32_t stack = read_stack(tracer, tracee, record, size);
    bool may_be_missing_from_image = record->time + TIME_TO_LOAD > process->image_read_at;
    if (record->flags & HW_OF_FILE && may_be_missing_from_image)
        process->mapped_file_at = record->time;
    if (!tracee->shares_memory)
        page_owners_note_mapping(pages_of(tracee), record->area.start, record->area.size, stack);
}

static void handle_moved_area(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size)
{
    (void)tracer, (void)size;
    page_owners_note_move(pages_of(tracee), record->move.from, record->move.to, record->moved_bytes);
}

/* Sends the growth of each stack for which that has changed. */
static void emit_changes(struct tracer *tracer, struct tracee *tracee, bool counts_unswept)
{
    growth_vec changes = page_owners_changes(pages_of(tracee), counts_unswept);
    vec_each(growth, &changes)
        tracee_emit(tracer, tracee,
                    (struct event){.type = EVENT_GROWTH,
                                   .stack = growth->stack,
                                   .growth = {growth->bytes, growth->copied}});
    vec_free(&changes);
}

/* Its pages can no longer be looked at, so the samples since the last sweep count as they are. */
static void handle_kill(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        size_t size)
{
    (void)record, (void)size;
    if (process_of(tracee)->pages)
        emit_changes(tracer, tracee, /*counts_unswept=*/true);
}

static void sweep(struct tracer *tracer, struct tracee *tracee)
{
    struct target memory = tracee_target(tracer, tracee, process_any_thread(tracee->pid));
    if (live_target_open(&memory) && page_owners_sweep(pages_of(tracee), &memory))
        emit_changes(tracer, tracee, /*counts_unswept=*/false);
    live_target_close(&memory);
}

static void find_python(struct tracer *tracer, struct tracee *tracee)
{
    if (hw_python_slot(tracee->python_for_bpf))
        return;
    read_image_if_outdated(tracer, tracee, tracee->pid);
    tracee_tell_bpf_of_python(tracer, tracee);
}

static void tick(struct tracer *tracer)
{
    struct growth_session *session = state_of(tracer);
    uint64_t start = clock_now();
    bool is_sweep_due = start >= session->next_sweep;
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        if (!has_own_pages(tracee))
            continue;
        find_python(tracer, tracee);
        if (is_sweep_due)
            sweep(tracer, tracee);
    }
    uint64_t end = clock_now();
    if (is_sweep_due)
        session->next_sweep = end + MAX(SWEEP_INTERVAL, SWEEP_DELAY_FACTOR * (end - start));
}

static void close_fault_events(struct tracer *tracer)
{
    fd_vec *events = &state_of(tracer)->fault_events;
    fds_close_first(events, events->count);
    vec_free(events);
}

static void stop(struct tracer *tracer)
{
    close_fault_events(tracer);
    tracer_advance(tracer, clock_now());
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        if (!has_own_pages(tracee))
            continue;
        sweep(tracer, tracee);
        read_image(tracer, tracee, process_any_thread(tracee->pid));
        resident_survey(tracer, tracee, (struct survey_options){0}, 0);
    }
}

static void forget_program(struct tracee *tracee)
{
    page_owners_free(process_of(tracee)->pages);
}

static const struct activity growth_activity = {
    .id = ACTIVITY_GROWTH,
    .state_size = sizeof(struct growth_session),
    .process_state_size = sizeof(struct growing_process),
    .tick = tick,
    .stop = stop,
    .close = close_fault_events,
    .on_record = {[HW_PAGE_FAULT] = handle_page_fault,
                  [HW_NEW_AREA] = handle_new_area,
                  [HW_MOVED_AREA] = handle_moved_area,
                  [HW_OUT_OF_MEMORY] = handle_kill},
    .launch = sample_faults,
    .attach = attach,
    .forked = forked,
    .forget_program = forget_program,
};

void growth_add(struct tracer *tracer)
{
    tracer->setup.kernel.samples_faults = true;
    if (tracer->setup.kernel.mode != KERNEL_PROBES)
        tracer->setup.kernel.mode = KERNEL_PROCESSES;
    tracer_add_activity(tracer, &growth_activity);
}
