#include "trace/memory/growth.h"

#include "probe/fault_events.h"
#include "target/processes.h"
#include "trace/memory/resident.h"
#include "trace/processes/image_update.h"
#include "trace/stacks/record_stack.h"

#define SWEEP_INTERVAL (250 * MILLISECOND)
/* A sweep reads page tables under the process's lock, so it gets a small share of the time. */
#define REST_AFTER_SWEEP 100
/* The loader makes a library's code executable just after it has mapped the file. */
#define TIME_TO_LOAD (2 * MILLISECOND)

static struct page_owners *pages_of(struct tracee *tracee)
{
    return tracee->memory.pages = tracee->memory.pages ? tracee->memory.pages : page_owners_new();
}

static void read_baseline(struct tracer *tracer, struct tracee *tracee, const struct tracee *parent)
{
    struct target memory = tracee_target(tracer, tracee, process_any_thread(tracee->pid)),
                  original = live_target(parent ? parent->pid : 0, parent ? parent->pid : 0, NULL);
    bool has_parent = parent && live_target_open(&original);
    if (live_target_open(&memory))
        page_owners_begin(pages_of(tracee), &memory, has_parent ? &original : NULL);
    live_target_close(&memory);
    if (parent)
        live_target_close(&original);
}

bool growth_begin(struct tracer *tracer, struct tracee *tracee)
{
    resident_survey(tracer, tracee, (struct survey_options){.is_brief = true}, SURVEY_AT_START);
    read_baseline(tracer, tracee, NULL);
    tracee->python_for_bpf = tracee_find_python(tracer, tracee);
    return fault_events_open(tracer->kernel, tracee->pid, &tracer->fault_events) &&
           kernel_add_process(tracer->kernel, tracee->pid, tracee->python_for_bpf);
}

void growth_note_fork(struct tracer *tracer, struct tracee *parent, struct tracee *child)
{
    page_owners_share_all(pages_of(parent));
    read_baseline(tracer, child, parent);
}

/* No probe tells of a load, but each starts with the mapping of a file. */
static void follow_code(struct tracer *tracer, struct tracee *tracee, uint32_t tid)
{
    if (tracee->examined.image.is_listed && !tracee->is_stale && !tracee->memory.mapped_file_at)
        return;
    uint64_t now = clock_now();
    struct code_change change = tracee_sync(tracer, tracee, tid, 0);
    tracee->is_stale = false;
    tracee->memory.image_read_at = now;
    if (now > tracee->memory.mapped_file_at + TIME_TO_LOAD)
        tracee->memory.mapped_file_at = 0;
    if (change.has_removed || (change.has_added && tracee->stacks.shares_epoch)) {
        tracee->stacks.shares_epoch = false;
        tracee->lost++;
        kernel_renew_epoch(tracer->kernel, tracee->pid);
    }
}

void growth_handle_record(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                          size_t size)
{
    if (record->flags & HW_FRAMES)
        follow_code(tracer, tracee, record->tid);
    if (record->type == HW_NEW_AREA && record->flags & HW_OF_FILE &&
        record->time + TIME_TO_LOAD > tracee->memory.image_read_at)
        tracee->memory.mapped_file_at = record->time;
    if (record->type == HW_MOVED_AREA) {
        page_owners_note_move(pages_of(tracee), record->move.from, record->move.to, record->moved_bytes);
        return;
    }
    uint32_t stack = record->stack_hash ? record_stack(tracer, tracee, record, size).stack : 0;
    if (tracee->shares_memory)
        return;
    if (record->type == HW_PAGE_FAULT)
        page_owners_note_fault(pages_of(tracee), record->tid, record->page_fault.address,
                               record->page_fault.previous_run_end, stack);
    else
        page_owners_note_mapping(pages_of(tracee), record->area.start, record->area.size, stack);
}

static void tell_changes(struct tracer *tracer, struct tracee *tracee, bool counts_unswept)
{
    growth_vec changes = page_owners_changes(pages_of(tracee), counts_unswept);
    vec_each(growth, &changes)
        emit(&tracer->emitter, (struct event){.type = EVENT_GROWTH,
                                              .pid = tracee->pid,
                                              .tid = tracee->pid,
                                              .stack = growth->stack,
                                              .growth = {growth->bytes, growth->copied}});
    vec_free(&changes);
}

static void sweep(struct tracer *tracer, struct tracee *tracee)
{
    struct target memory = tracee_target(tracer, tracee, process_any_thread(tracee->pid));
    if (live_target_open(&memory) && page_owners_sweep(pages_of(tracee), &memory))
        tell_changes(tracer, tracee, false);
    live_target_close(&memory);
}

void growth_settle_unswept(struct tracer *tracer, struct tracee *tracee)
{
    if (tracee->memory.pages)
        tell_changes(tracer, tracee, true);
}

static void find_python(struct tracer *tracer, struct tracee *tracee)
{
    if (hw_python_slot(tracee->python_for_bpf))
        return;
    follow_code(tracer, tracee, tracee->pid);
    tracee_tell_bpf_of_python(tracer, tracee);
}

void growth_do_chores(struct tracer *tracer)
{
    uint64_t start = clock_now();
    bool is_due = start >= tracer->next_sweep;
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        if (!tracee->is_traced || tracee->shares_memory)
            continue;
        find_python(tracer, tracee);
        if (is_due)
            sweep(tracer, tracee);
    }
    if (is_due)
        tracer->next_sweep = clock_now() + MAX(SWEEP_INTERVAL, REST_AFTER_SWEEP * (clock_now() - start));
}

void growth_finish(struct tracer *tracer)
{
    tracer->kernel->control->enabled = false;
    while (kernel_drain(tracer->kernel))
        continue;
    fds_close_first(&tracer->fault_events, tracer->fault_events.count);
    tracer_advance(tracer, clock_now());
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        if (!tracee->is_traced || tracee->shares_memory)
            continue;
        sweep(tracer, tracee);
        tracee->is_stale = true;
        follow_code(tracer, tracee, process_any_thread(tracee->pid));
        resident_survey(tracer, tracee, (struct survey_options){0}, 0);
    }
}
