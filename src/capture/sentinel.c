#include "capture/sentinel.h"

#include <stdio.h>
#include <string.h>

#include "capture/death.h"
#include "capture/labels.h"
#include "capture/processes.h"
#include "capture/unwind.h"

static struct tracee *tracee_for(struct capture *capture, uint32_t pid)
{
    struct tracee *tracee = tracee_find(capture, pid);
    if (!tracee) {
        tracee = tracee_add(capture, pid, false);
        tracee->was_looked_at = tracee->is_stranger = true;
    }
    return tracee;
}

void capture_watch(struct capture *capture, const u32_vec *pids)
{
    vec_each(pid, pids) {
        struct tracee *tracee = tracee_for(capture, *pid);
        /* After its death neither of these can be had. The second time is for what an exec changed. */
        if (tracee->sightings < 2) {
            tracee->sightings++;
            string_vec_free(&tracee->labels);
            tracee->labels = labels_read(*pid);
            tracee->root = modules_root_of(&capture->modules, *pid) + 1;
        }
    }
}

void capture_await_program(struct capture *capture, uint64_t inode, bool is_awaited)
{
    kernel_await_program(capture->kernel, inode, is_awaited);
}

void sentinel_introduce(struct capture *capture, struct tracee *tracee)
{
    struct process_status status;
    /* No event tells us of an exec. */
    if (!tracee->is_stranger && process_read_status(tracee->pid, &status) &&
        status.is_forked != tracee->is_forked) {
        capture_emit(capture, (struct event){.type = EVENT_DETACH, .pid = tracee->pid, .tid = tracee->pid});
        vec_free(&tracee->loaded);
        vec_free(&tracee->absent);
        tracee->python = 0;
        tracee->is_stranger = true;
    }
    if (!tracee->is_stranger)
        return;
    tracee->is_stranger = false;
    tracee_meet(capture, tracee, tracee->pid);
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
static void begin_death(struct capture *capture, struct tracee *tracee, const struct hw_code_area *area)
{
    const struct tracee *parent = tracee_find(capture, area->parent);
    if (!tracee->sightings) {
        tracee->labels = labels_read(tracee->pid);
        if (!tracee->labels.count)
            tracee->labels = labels_read(area->parent);
    }
    int root = modules_root_of(&capture->modules, tracee->pid);
    if (root < 0 && !tracee->root)
        root = modules_root_of(&capture->modules, area->parent);
    tracee->root = root >= 0 ? root + 1 : tracee->root ? tracee->root : parent ? parent->root : 0;
    tracee->is_dying = true;
    tracee->loaded.count = 0;
    snprintf(tracee->name, sizeof(tracee->name), "%.*s", (int)sizeof(tracee->name) - 1, area->name);
    struct event event = {.type = EVENT_DETACH, .pid = tracee->pid, .tid = tracee->pid};
    capture_emit(capture, event);
    event.type = EVENT_PROCESS;
    event.other = area->parent;
    event.text = catalog_add_text(capture->catalog, tracee->name);
    capture_emit(capture, event);
    tracee_emit_labels(capture, tracee, &tracee->labels);
}

static void add_code_area(struct capture *capture, struct tracee *tracee, const struct hw_record *record)
{
    const struct hw_code_area *area = (const struct hw_code_area *)(record + 1);
    if (!tracee->is_dying)
        begin_death(capture, tracee, area);
    char *path = join_path(area, record->size);
    struct module_file *file = modules_of_path(&capture->modules, tracee->root - 1, path, area->file_size);
    struct loaded_module module;
    free(path);
    if (!loaded_module_place(&module, file, area->inode, record->address, area->offset))
        return;
    if (area->is_program) {
        tracee->program_inode = area->inode;
        tracee->program = file;
    }
    loaded_vec parts = {0};
    loaded_append_parts(&parts, &module);
    vec_each(part, &parts) {
        size_t below = vec_count_up_to(&tracee->loaded, start, part->end - 1);
        if (below && tracee->loaded.items[below - 1].end > part->start)
            continue;
        vec_insert(&tracee->loaded, below, *part);
        struct event event = loaded_module_event(part, record->tid, 0);
        event.pid = tracee->pid;
        capture_emit(capture, event);
    }
    vec_free(&parts);
}

/* Only the forking thread's own stack can show an initializer here. */
static void handle_fork(struct capture *capture, struct tracee *tracee, const struct hw_record *record,
                        size_t size)
{
    const struct hw_death *moment = (const struct hw_death *)(record + 1);
    struct target_memory memory = memory_of_record(record, size);
    sentinel_introduce(capture, tracee);
    tracee_sync(capture, tracee, record->tid, 0);
    frame_vec frames = unwind_thread(capture, tracee, &memory, moment->registers, moment->slots);
    struct thread_view view = {.tid = record->tid,
                               .stack = frames_to_stack(capture, &frames, (python_calls){0})};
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
                            {.type = EVENT_LOOK, .detail = LOOK_AT_FORK},
                            {.type = EVENT_FORK_END}};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        steps[i].pid = record->pid;
        steps[i].tid = record->tid;
        capture_emit(capture, steps[i]);
    }
}

void sentinel_handle_record(void *context, const struct hw_record *record, size_t size)
{
    struct capture *capture = context;
    const struct sentinel_hooks *hooks = &capture->options.sentinel;
    capture_advance(capture, record->time);
    if (record->type == HW_EXEC)
        hooks->program_started(hooks->context, record->pid, record->address);
    if (record->type == HW_EXEC || !record->pid || hooks->is_left_alone(hooks->context, record->pid))
        return;
    struct tracee *tracee = tracee_for(capture, record->pid);
    if (record->type == HW_CODE_AREA) {
        add_code_area(capture, tracee, record);
    } else if (record->type == HW_FORK_BEGIN) {
        handle_fork(capture, tracee, record, size);
    } else if (record->type == HW_DEATH && tracee->is_dying) {
        hooks->dying(hooks->context, tracee->program_inode, tracee->program ? tracee->program->path : "");
        handle_death(capture, tracee, record, size);
        tracee->is_dying = false;
        tracee->is_stranger = true;
    }
}
