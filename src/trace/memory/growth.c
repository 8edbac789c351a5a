#include "trace/memory/growth.h"

#include "examine/memory/page_owners.h"
#include "examine/memory/recent_growth.h"
#include "model/kept_lines.h"
#include "model/stack.h"
#include "probe/fault_events.h"
#include "target/processes.h"
#include "trace/memory/fault_stack.h"
#include "trace/memory/resident.h"
#include "trace/processes/attach_failure.h"
#include "trace/processes/image_update.h"
#include "trace/stacks/record_stack.h"

#define SWEEP_INTERVAL (250 * MILLISECOND)
/* A sweep reads page tables under the process's lock, so the next waits for so many times as long as it
 * took. */
#define SWEEP_DELAY_FACTOR 100
/* A peak is reported once the process is smaller by one part in so many. */
#define LEAST_FALL_FROM_PEAK 8
/* The loader makes a library's code executable within this time after it has mapped the file. */
#define TIME_TO_LOAD (2 * MILLISECOND)

/* All times here are by the clock. */
struct growth_session {
    fd_vec fault_events;
    uint64_t next_sweep;
};

struct growing_process {
    struct page_owners *pages; /* NULL until it is needed */
    struct recent_growth recent;
    struct kept_lines kept;
    uint64_t heap_growth, resident_files; /* at the latest sweep */
    uint64_t reported_peak;
    bool is_killed;
    bool had_parent; /* in the session, at the fork or the latest sweep */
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
    process_of(child)->had_parent = true;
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

uint32_t growth_read_stack(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                           size_t size)
{
    if (record->flags & HW_FRAMES)
        read_image_if_outdated(tracer, tracee, record->tid);
    if (!record->stack_hash || !tracee->examined.image.is_listed)
        return 0;
    return record_stack(tracer, tracee, record, size).stack;
}

/* Until BPF has the rule for Go's call into C, such stacks lack their Go frames. A neighbouring sample then
 * says more. */
static bool ends_at_stack_switch(const struct catalog *catalog, uint32_t stack)
{
    uint32_t tail = stack_find_role(catalog, stack, FRAME_STACK_SWITCH);
    return tail && !stack_caller(catalog, tail);
}

static void handle_page_fault(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size)
{
    uint32_t stack = growth_read_stack(tracer, tracee, record, size);
    if (tracee->shares_memory)
        return;
    struct page_owners *pages = pages_of(tracee);
    uint64_t address = record->page_fault.address;
    uint32_t nearby = ends_at_stack_switch(tracer->catalog, stack)
                          ? page_owners_nearby_stack(pages, record->tid, address)
                          : 0;
    stack = nearby ? nearby : fault_stack_complete(tracer, tracee, record, stack);
    page_owners_note_fault(pages, record->tid, address, record->page_fault.previous_run, stack);
    recent_growth_note_fault(&process_of(tracee)->recent, record->time,
                             record->page_fault.size_in_pages * page_size(), stack);
}

static void handle_new_area(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                            size_t size)
{
    struct growing_process *process = process_of(tracee);
    uint32_t stack = growth_read_stack(tracer, tracee, record, size);
    bool may_be_missing_from_image = record->time + TIME_TO_LOAD > process->image_read_at;
    if (record->flags & HW_OF_FILE && may_be_missing_from_image)
        process->mapped_file_at = record->time;
    if (tracee->shares_memory)
        return;
    page_owners_note_mapping(pages_of(tracee), record->area.start, record->area.size, stack);
    if (stack)
        recent_growth_note_populating(&process->recent, stack);
}

static void handle_moved_area(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                              size_t size)
{
    (void)tracer, (void)size;
    page_owners_note_move(pages_of(tracee), record->move.from, record->move.to, record->moved_bytes);
}

static struct event growth_event(enum event_type type, const struct growth *growth)
{
    return (struct event){.type = type, .stack = growth->stack, .growth = {growth->bytes, growth->copied}};
}

/* Sends the growth of each stack for which the model has another. `totals` are by first write. */
static void emit_growth(struct tracer *tracer, struct tracee *tracee, const growth_vec *totals)
{
    const struct process *process = model_find_process(tracer->model, tracee->pid);
    growth_vec reported = {0};
    if (process && process->footprint)
        vec_append(&reported, &process->footprint->growth);
    struct map outdated = {0}; /* by a stack plus one: its item of `reported` */
    vec_each(before, &reported)
        if (before->bytes)
            map_put(&outdated, before->stack + 1ULL)->pointer = before;

    growth_vec present = kept_lines_apply(&process_of(tracee)->kept, tracer->catalog, totals);
    /* What has risen is sent last. Bytes that have moved to another stack would otherwise make a false peak.
     */
    growth_vec risen = {0};
    vec_each(now, &present) {
        const struct growth *before = map_get_pointer(&outdated, now->stack + 1ULL);
        if (!before || before->bytes < now->bytes)
            vec_push(&risen, *now);
        else if (before->bytes != now->bytes || before->copied != now->copied)
            tracee_emit(tracer, tracee, growth_event(EVENT_GROWTH, now));
        map_remove(&outdated, now->stack + 1ULL);
    }
    vec_each(before, &reported)
        if (map_get(&outdated, before->stack + 1ULL))
            tracee_emit(tracer, tracee, (struct event){.type = EVENT_GROWTH, .stack = before->stack});
    vec_each(now, &risen)
        tracee_emit(tracer, tracee, growth_event(EVENT_GROWTH, now));
    vec_free(&risen);
    vec_free(&present);
    map_free(&outdated);
    vec_free(&reported);
}

static void emit_peak_if_new(struct tracer *tracer, struct tracee *tracee)
{
    struct growing_process *process = process_of(tracee);
    if (process->recent.peak_size <= process->reported_peak || process->is_killed)
        return;
    process->reported_peak = process->recent.peak_size;
    tracee_emit(tracer, tracee,
                (struct event){.type = EVENT_PEAK,
                               .flags = PEAK_BEGINS,
                               .growth.bytes = process->recent.peak_size + process->resident_files});
    growth_vec totals = recent_growth_at_peak(&process->recent);
    growth_vec at_peak = kept_lines_apply(&process->kept, tracer->catalog, &totals);
    vec_each(growth, &at_peak)
        tracee_emit(tracer, tracee, growth_event(EVENT_PEAK, growth));
    vec_free(&at_peak);
    vec_free(&totals);
}

/* Its pages can no longer be looked at, so the estimate from its latest samples stands. */
static void handle_kill(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        size_t size)
{
    (void)size;
    struct growing_process *process = process_of(tracee);
    const struct hw_kill *kill = record_kill(record);
    recent_growth_note_kill(&process->recent, (kill->anonymous + kill->shared) * page_size());
    growth_vec totals = recent_growth_totals(&process->recent);
    emit_growth(tracer, tracee, &totals);
    vec_free(&totals);
    emit_peak_if_new(tracer, tracee);
    process->is_killed = true;
}

/* Returns NULL if the parent is not in the session, or has ended. */
static struct tracee *find_parent(const struct tracer *tracer, const struct tracee *tracee)
{
    const struct process *process = model_find_process(tracer->model, tracee->pid);
    return process && process->parent ? tracee_find(tracer, process->parent) : NULL;
}

static void stop_sharing_with_parent(const struct tracer *tracer, const struct tracee *tracee)
{
    struct tracee *parent = find_parent(tracer, tracee);
    if (parent && has_own_pages(parent))
        page_owners_note_sharer_gone(pages_of(parent));
}

static void after_exec(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    (void)record;
    stop_sharing_with_parent(tracer, tracee);
}

static void process_ends(struct tracer *tracer, struct tracee *tracee)
{
    emit_peak_if_new(tracer, tracee);
    stop_sharing_with_parent(tracer, tracee);
}

/* Returns false if the process has gone. */
static bool sweep(struct tracer *tracer, struct tracee *tracee)
{
    struct growing_process *process = process_of(tracee);
    bool has_parent = find_parent(tracer, tracee) != NULL;
    if (process->had_parent && !has_parent)
        page_owners_note_sharer_gone(pages_of(tracee));
    process->had_parent = has_parent;
    struct target memory = tracee_target(tracer, tracee, process_any_thread(tracee->pid));
    struct memory_counters counters;
    bool is_swept = !process->is_killed && live_target_open(&memory) &&
                    page_owners_sweep(pages_of(tracee), &memory) &&
                    process_read_memory_counters(tracee->pid, &counters);
    live_target_close(&memory);
    if (!is_swept)
        return false;
    uint64_t size = excess_over(counters.resident, counters.of_files);
    growth_vec totals = page_owners_totals(process->pages);
    process->heap_growth = heap_growth_in(tracer->catalog, &totals);
    process->resident_files = counters.of_files;
    recent_growth_note_sweep(&process->recent, clock_now(), size, &totals);
    emit_growth(tracer, tracee, &totals);
    vec_free(&totals);
    if (size + size / LEAST_FALL_FROM_PEAK < process->recent.peak_size)
        emit_peak_if_new(tracer, tracee);
    return true;
}

/* A sweep gives a new page to the nearest sample that it knows of, so none should be left in the ring. This
 * may remove tracees. */
static void catch_up(struct tracer *tracer)
{
    kernel_drain(tracer->kernel);
}

uint64_t growth_of_heap(const struct tracer *tracer, uint32_t pid)
{
    const struct tracee *tracee = tracee_find(tracer, pid);
    return tracee && has_own_pages(tracee) ? process_of(tracee)->heap_growth : 0;
}

growth_vec growth_sweep_now(struct tracer *tracer, uint32_t pid)
{
    catch_up(tracer);
    struct tracee *tracee = tracee_find(tracer, pid);
    if (!tracee || !has_own_pages(tracee) || !sweep(tracer, tracee))
        return (growth_vec){0};
    return page_owners_totals(pages_of(tracee));
}

void growth_begin_window(struct tracer *tracer, uint32_t pid)
{
    growth_vec totals = growth_sweep_now(tracer, pid);
    struct tracee *tracee = tracee_find(tracer, pid);
    if (tracee)
        kept_lines_begin_window(&process_of(tracee)->kept, tracer->catalog, &totals);
    vec_free(&totals);
}

bool growth_set_window_result(struct tracer *tracer, uint32_t pid, const struct window_result *result)
{
    struct tracee *tracee = tracee_find(tracer, pid);
    /* After an exec, the window is of another program. */
    if (!tracee || !process_of(tracee)->kept.windows || process_of(tracee)->is_killed)
        return false;
    bool is_explained = kept_lines_set_result(&process_of(tracee)->kept, tracer->catalog, result);
    growth_vec present = page_owners_totals(pages_of(tracee));
    emit_growth(tracer, tracee, &present);
    vec_free(&present);
    return is_explained;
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
    bool is_sweep_due = clock_now() >= session->next_sweep;
    if (is_sweep_due)
        catch_up(tracer);
    uint64_t start = clock_now();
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
    struct growing_process *process = process_of(tracee);
    page_owners_free(process->pages);
    recent_growth_free(&process->recent);
    kept_lines_free(&process->kept);
}

/* Traced allocations tell more than page faults, and the profile must not have both. */
static bool is_needed(const struct tracer *tracer)
{
    return !tracer->probes || !probes_have_heap_sites(tracer->probes);
}

static const struct activity growth_activity = {
    .id = ACTIVITY_GROWTH,
    .state_size = sizeof(struct growth_session),
    .process_state_size = sizeof(struct growing_process),
    .is_needed = is_needed,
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
    .exec = after_exec,
    .process_ends = process_ends,
    .forget_program = forget_program,
};

void growth_add(struct tracer *tracer)
{
    tracer->setup.kernel.samples_faults = true;
    if (tracer->setup.kernel.mode != KERNEL_PROBES)
        tracer->setup.kernel.mode = KERNEL_PROCESSES;
    tracer_add_activity(tracer, &growth_activity);
}
