#include "trace/processes/announce.h"

#include <stdio.h>

#include "examine/introductions.h"
#include "target/labels.h"
#include "trace/processes/image_update.h"

static bool run_same_program(const struct tracee *a, const struct tracee *b)
{
    return a->examined.image.parts.count && b->examined.image.parts.count &&
           a->examined.image.parts.items[0].file == b->examined.image.parts.items[0].file &&
           a->examined.image.parts.items[0].start == b->examined.image.parts.items[0].start;
}

/* For a child that was forked before we came. */
static void snapshot_parent(struct tracer *tracer, struct tracee *child)
{
    struct process_status status = {0};
    process_read_status(child->pid, &status);
    struct tracee parent = {.pid = status.parent, .is_silent = true, .examined.examiner = &tracer->examiner};
    hw_thread_vec threads = {0};
    if (parent.pid)
        tracee_sync(tracer, &parent, parent.pid, 0);
    if (run_same_program(&parent, child))
        threads = kernel_list_threads(tracer->kernel, parent.pid);
    /* A lone thread is the one that forked. */
    threads.count = threads.count > 1 ? threads.count : 0;
    struct snapshot snapshot = tracee_snapshot(tracer, &parent, &threads);
    child->examined.fork.absent = snapshot_remember(&snapshot, 0);
    snapshot_emit(&snapshot,
                  (struct event){.snapshot.kind = SNAPSHOT_AT_PARENT, .pid = child->pid, .tid = child->pid});
    snapshot_free(&snapshot);
    vec_free(&threads);
    tracee_forget_program(&parent);
}

void tracee_introduce(struct tracer *tracer, struct tracee *tracee)
{
    struct process_status status = {0};
    process_read_status(tracee->pid, &status);
    snprintf(tracee->name, sizeof(tracee->name), "%s", status.name);
    tracee->examined.fork.is_forked = status.is_forked;
    emit_process(&tracer->emitter, tracee->pid, tracee->name, status.parent);
    string_vec labels = labels_read(tracee->pid);
    tracee_emit_labels(tracer, tracee, &labels);
    string_vec_free(&labels);
}

void tracee_meet(struct tracer *tracer, struct tracee *tracee, uint32_t tid)
{
    tracee_introduce(tracer, tracee);
    tracee_sync(tracer, tracee, tid, 0);
    if (tracee->examined.fork.is_forked && tracer->options.mode != KERNEL_GROWTH)
        snapshot_parent(tracer, tracee);
}

void tracee_emit_labels(struct tracer *tracer, const struct tracee *tracee, const string_vec *labels)
{
    vec_each(label, labels)
        emit(&tracer->emitter, (struct event){.type = EVENT_LABEL,
                                              .pid = tracee->pid,
                                              .tid = tracee->pid,
                                              .note.text = catalog_add_text(tracer->catalog, *label)});
}

void tracee_meet_if_stranger(struct tracer *tracer, struct tracee *tracee)
{
    struct process_status status;
    /* No event tells us of an exec. */
    if (!tracee->sighted.is_stranger && process_read_status(tracee->pid, &status) &&
        status.is_forked != tracee->examined.fork.is_forked) {
        emit(&tracer->emitter, (struct event){.type = EVENT_DETACH, .pid = tracee->pid, .tid = tracee->pid});
        vec_free(&tracee->examined.image.parts);
        vec_free(&tracee->examined.fork.absent);
        tracee->examined.python.setting = 0;
        tracee->sighted.is_stranger = true;
    }
    if (!tracee->sighted.is_stranger)
        return;
    tracee->sighted.is_stranger = false;
    tracee_meet(tracer, tracee, tracee->pid);
}

void tracee_emit_thread_name(struct tracer *tracer, const struct tracee *tracee, uint32_t tid,
                             const char *name)
{
    char text[16];
    snprintf(text, sizeof(text), "%.*s", (int)sizeof(text) - 1, name);
    if (strcmp(text, tracee->name) != 0)
        emit(&tracer->emitter, (struct event){.type = EVENT_THREAD_NAME,
                                              .pid = tracee->pid,
                                              .tid = tid,
                                              .note.text = catalog_add_text(tracer->catalog, text)});
}

void tracee_emit_thread_names(struct tracer *tracer, const struct tracee *tracee)
{
    u32_vec tids = process_thread_ids(tracee->pid);
    struct process_status status;
    vec_each(tid, &tids)
        if (process_read_status(*tid, &status))
            tracee_emit_thread_name(tracer, tracee, *tid, status.name);
    vec_free(&tids);
}
