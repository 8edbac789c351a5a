#include "trace/sentinel.h"

#include <stdio.h>
#include <string.h>

#include "examine/unwind.h"
#include "target/labels.h"
#include "target/processes.h"
#include "trace/code_sync.h"
#include "trace/crashes.h"
#include "trace/introduction.h"

static struct tracee *tracee_for(struct tracer *tracer, uint32_t pid)
{
    struct tracee *tracee = tracee_find(tracer, pid);
    if (!tracee) {
        tracee = tracee_add(tracer, pid, false);
        tracee->hang.has_had_snapshot = tracee->sighted.is_stranger = true;
    }
    return tracee;
}

void tracer_watch(struct tracer *tracer, const u32_vec *pids)
{
    vec_each(pid, pids) {
        struct tracee *tracee = tracee_for(tracer, *pid);
        /* After its crash neither of these can be had. The second time is for what an exec changed. */
        if (tracee->sighted.sightings < 2) {
            tracee->sighted.sightings++;
            string_vec_free(&tracee->sighted.labels);
            tracee->sighted.labels = labels_read(*pid);
            tracee->sighted.root = modules_keep_root(&tracer->modules, process_open_root(*pid)) + 1;
        }
    }
}

void tracer_await_program(struct tracer *tracer, uint64_t inode, bool is_awaited)
{
    kernel_await_program(tracer->kernel, inode, is_awaited);
}

/* BPF gives the parts from the last to the first. */
static char *join_path(const struct hw_code_area *area, size_t length)
{
    char *path = must_copy("");
    length = MIN(length, sizeof(area->path));
    for (size_t at = 0, part; at < length; at += part + 1) {
        part = strnlen(area->path + at, length - at);
        char *longer = must_format("/%.*s%s", (int)part, area->path + at, path);
        free(path);
        path = longer;
    }
    return path;
}

/* A short-lived process was never sighted, but most likely shares its parent's root and surroundings. */
static void begin_crash(struct tracer *tracer, struct tracee *tracee, const struct hw_code_area *area)
{
    const struct tracee *parent = tracee_find(tracer, area->parent);
    if (!tracee->sighted.sightings) {
        tracee->sighted.labels = labels_read(tracee->pid);
        if (!tracee->sighted.labels.count)
            tracee->sighted.labels = labels_read(area->parent);
    }
    int root = modules_keep_root(&tracer->modules, process_open_root(tracee->pid));
    if (root < 0 && !tracee->sighted.root)
        root = modules_keep_root(&tracer->modules, process_open_root(area->parent));
    tracee->sighted.root = root >= 0              ? root + 1
                           : tracee->sighted.root ? tracee->sighted.root
                           : parent               ? parent->sighted.root
                                                  : 0;
    tracee->sighted.is_dying = true;
    tracee->examined.image.parts.count = 0;
    snprintf(tracee->name, sizeof(tracee->name), "%.*s", (int)sizeof(tracee->name) - 1, area->name);
    struct event event = {.type = EVENT_DETACH, .pid = tracee->pid, .tid = tracee->pid};
    emit(&tracer->emitter, event);
    event.type = EVENT_PROCESS;
    event.process.parent = area->parent;
    event.process.name = catalog_add_text(tracer->catalog, tracee->name);
    emit(&tracer->emitter, event);
    tracee_emit_labels(tracer, tracee, &tracee->sighted.labels);
}

static void add_code_area(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    const struct hw_code_area *area = (const struct hw_code_area *)(record + 1);
    if (!tracee->sighted.is_dying)
        begin_crash(tracer, tracee, area);
    char *path = join_path(area, record->size);
    struct module_file *file =
        modules_of_path(&tracer->modules, tracee->sighted.root - 1, path, area->file_size);
    struct loaded_module module;
    free(path);
    if (!loaded_module_place(&module, file, area->inode, record->address, area->offset))
        return;
    if (area->is_program) {
        tracee->program_inode = area->inode;
        tracee->sighted.program = file;
    }
    loaded_vec parts = {0};
    loaded_append_parts(&parts, &module);
    vec_each(part, &parts) {
        size_t below = vec_count_up_to(&tracee->examined.image.parts, start, part->end - 1);
        if (below && tracee->examined.image.parts.items[below - 1].end > part->start)
            continue;
        vec_insert(&tracee->examined.image.parts, below, *part);
        struct event event = loaded_module_event(part, record->tid, 0);
        event.pid = tracee->pid;
        emit(&tracer->emitter, event);
    }
    vec_free(&parts);
}

/* Only the forking thread's own stack can show an initializer here. */
static void handle_fork(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        size_t size)
{
    const struct hw_crash *moment = (const struct hw_crash *)(record + 1);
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

void sentinel_handle_record(void *context, const struct hw_record *record, size_t size)
{
    struct tracer *tracer = context;
    const struct sentinel_hooks *hooks = &tracer->options.sentinel;
    tracer_advance(tracer, record->time);
    if (record->type == HW_EXEC)
        hooks->program_started(hooks->context, record->pid, record->address);
    if (record->type == HW_EXEC || !record->pid || hooks->is_left_alone(hooks->context, record->pid))
        return;
    struct tracee *tracee = tracee_for(tracer, record->pid);
    if (record->type == HW_CODE_AREA) {
        add_code_area(tracer, tracee, record);
    } else if (record->type == HW_FORK_BEGIN) {
        handle_fork(tracer, tracee, record, size);
    } else if (record->type == HW_CRASH && tracee->sighted.is_dying) {
        hooks->dying(hooks->context, tracee->program_inode,
                     tracee->sighted.program ? tracee->sighted.program->path : "");
        handle_crash(tracer, tracee, record, size);
        tracee->sighted.is_dying = false;
        tracee->sighted.is_stranger = true;
    }
}
