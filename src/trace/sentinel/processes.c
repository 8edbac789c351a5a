#include "trace/sentinel.h"

#include <stdio.h>

#include "arch/processor.h"
#include "examine/stacks/unwind.h"
#include "target/labels.h"
#include "target/processes.h"
#include "trace/processes/announce.h"
#include "trace/processes/crashes.h"
#include "trace/processes/image_update.h"
#include "trace/sentinel/deaths.h"
#include "trace/sentinel/growth.h"

static void start_afresh(struct tracer *tracer, struct tracee *tracee)
{
    if (model_find_process(tracer->model, tracee->pid))
        emit(&tracer->emitter, (struct event){.type = EVENT_DETACH, .pid = tracee->pid, .tid = tracee->pid});
    tracee_forget_program(tracee);
    tracee->hang.has_had_snapshot = tracee->sighted.is_stranger = true;
}

static struct tracee *tracee_for(struct tracer *tracer, uint32_t pid)
{
    struct tracee *tracee = tracee_find(tracer, pid);
    if (!tracee)
        start_afresh(tracer, tracee = tracee_add(tracer, pid, false));
    return tracee;
}

/* After a crash its root cannot be had. The second time is for a move to another cgroup. */
static void sight(struct tracer *tracer, struct tracee *tracee)
{
    int root = tracee->sighted.sightings < 2
                   ? modules_keep_root(&tracer->modules, process_open_root(tracee->pid), tracee->pid)
                   : -1;
    if (root < 0)
        return;
    tracee->sighted.sightings++;
    tracee->sighted.root = root + 1;
    string_vec_free(&tracee->sighted.labels);
    tracee->sighted.labels = labels_read(tracee->pid);
}

process_figures_vec tracer_measure_processes(const struct tracer *tracer)
{
    return kernel_measure_processes(tracer->kernel);
}

void tracer_watch(struct tracer *tracer, const process_figures_vec *processes)
{
    vec_each(process, processes) {
        struct tracee *tracee = tracee_for(tracer, process->pid);
        if (tracee->sighted.start_time && tracee->sighted.start_time != process->start_time)
            start_afresh(tracer, tracee);
        if (strncmp(tracee->name, process->name, sizeof(tracee->name)) != 0)
            tracee->sighted.sightings = MIN(tracee->sighted.sightings, 1);
        snprintf(tracee->name, sizeof(tracee->name), "%.*s", (int)sizeof(tracee->name) - 1, process->name);
        tracee->sighted.start_time = process->start_time;
        tracee->sighted.parent = process->parent;
        sight(tracer, tracee);
        standing_growth_note_size(tracee, process->anonymous * page_size());
    }
    standing_growth_do_chores(tracer);
}

const string_vec *tracer_labels(const struct tracer *tracer, uint32_t pid)
{
    return &tracee_find(tracer, pid)->sighted.labels;
}

void tracer_await_program(struct tracer *tracer, uint64_t identity, bool is_awaited)
{
    kernel_await_program(tracer->kernel, identity, is_awaited);
}

void tracer_take_over(struct tracer *tracer, const struct tracer *earlier)
{
    const struct sentinel_hooks *hooks = &tracer->options.sentinel;
    map_each(entry, &earlier->tracees) {
        const struct tracee *before = entry->pointer;
        if (!before->hang.seemed_gone && !hooks->is_left_alone(hooks->context, before->pid))
            standing_growth_take_over(tracer, tracee_for(tracer, before->pid), earlier, before);
    }
}

/* Only the forking thread's own stack can show an initializer here. */
static void handle_fork(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        size_t size)
{
    const struct hw_crash *moment = record_crash(record);
    struct target memory = crash_record_target(tracer, record, size);
    tracee_meet_if_stranger(tracer, tracee);
    tracee_sync(tracer, tracee, record->tid, 0);
    frame_vec frames = unwind_thread(&tracee->examined, &memory, moment->registers, moment->slots);
    struct thread_view view = {.tid = record->tid,
                               .stack = frames_to_stack(&tracer->examiner, &frames, (python_calls){0})};
    uint32_t roles = 0;
    vec_each(frame, &frames) {
        roles |= frame->roles;
        if (!view.running_once && frame->roles & FRAME_ONCE_CALL)
            view.running_once = frame->once;
    }
    vec_free(&frames);
    if (!(roles & FRAME_FORK) || !(roles & (FRAME_ONCE_CALL | FRAME_DLOPEN)))
        return;
    struct event steps[] = {{.type = EVENT_FORK_BEGIN, .stack = view.stack},
                            thread_view_to_event(&view),
                            {.type = EVENT_SNAPSHOT, .snapshot.kind = SNAPSHOT_AT_FORK},
                            {.type = EVENT_FORK_END}};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        steps[i].pid = record->pid;
        steps[i].tid = record->tid;
        emit(&tracer->emitter, steps[i]);
    }
}

static void handle_killed_child(struct tracer *tracer, struct tracee *parent, const struct hw_record *record)
{
    char *name = must_format("%.15s", record_name(record));
    tracee_meet_if_stranger(tracer, parent);
    emit(&tracer->emitter, (struct event){.type = EVENT_WAIT_LINK,
                                          .flags = LINK_KILLED,
                                          .pid = parent->pid,
                                          .tid = parent->pid,
                                          .link = {{record->killed_child.signal, record->killed_child.pid},
                                                   catalog_add_text(tracer->catalog, name)}});
    free(name);
}

static void dispatch(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                     size_t size)
{
    switch (record->type) {
    case HW_EXEC:
        start_afresh(tracer, tracee);
        sight(tracer, tracee);
        break;
    case HW_PROCESS_CONTEXT:
    case HW_CODE_AREA:
    case HW_CRASH:
    case HW_OUT_OF_MEMORY:
        sentinel_handle_death(tracer, tracee, record, size);
        break;
    case HW_FORK_BEGIN:
        handle_fork(tracer, tracee, record, size);
        break;
    case HW_CHILD_KILLED:
        handle_killed_child(tracer, tracee, record);
        break;
    default:
        standing_growth_handle_record(tracer, tracee, record, size);
    }
}

void sentinel_handle_record(void *context, const struct hw_record *record, size_t size)
{
    struct tracer *tracer = context;
    const struct sentinel_hooks *hooks = &tracer->options.sentinel;
    tracer_advance(tracer, record->time);
    if (record->type == HW_EXEC)
        hooks->program_started(hooks->context, record->pid, record->exec.identity);
    if (record->pid && !hooks->is_left_alone(hooks->context, record->pid))
        dispatch(tracer, tracee_for(tracer, record->pid), record, size);
    else if (record->type == HW_PAGE_FAULT)
        kernel_ignore_process(tracer->kernel, record->pid);
}
