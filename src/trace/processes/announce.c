#include "trace/processes/announce.h"

#include <stdio.h>

#include "examine/introductions.h"
#include "target/labels.h"
#include "target/process_names.h"
#include "target/processes.h"
#include "trace/processes/image_update.h"

void tracee_announce_identity(struct tracer *tracer, struct tracee *tracee)
{
    struct process_status status = {0};
    process_read_status(tracee->pid, &status);
    tracee_set_name(tracee, status.name);
    tracee->examined.fork.is_forked = status.is_forked;
    emit_process(&tracer->emitter, tracee->pid, tracee->name, status.parent);
    char *script = process_script(tracee->pid);
    if (script)
        tracee_emit(
            tracer, tracee,
            (struct event){.type = EVENT_SCRIPT, .note.text = catalog_add_text(tracer->catalog, script)});
    free(script);
    string_vec labels = labels_read(tracee->pid);
    tracee_announce_labels(tracer, tracee, &labels);
    string_vec_free(&labels);
}

void tracee_announce(struct tracer *tracer, struct tracee *tracee, uint32_t tid)
{
    tracee_announce_identity(tracer, tracee);
    tracee_update_image(tracer, tracee, tid, 0);
    activities_call(&tracer->activities, announced, tracer, tracee);
}

/* The sentinel gets no record of most execs. But an exec clears the kernel's mark of a forked child. */
static bool has_called_exec_since_announced(const struct tracee *tracee)
{
    struct process_status status;
    return process_read_status(tracee->pid, &status) && status.is_forked != tracee->examined.fork.is_forked;
}

static void retract_announcement(struct tracer *tracer, struct tracee *tracee)
{
    tracee_emit(tracer, tracee, (struct event){.type = EVENT_DETACH});
    vec_free(&tracee->examined.image.parts);
    vec_free(&tracee->examined.fork.absent);
    tracee->examined.python.setting = 0;
    tracee->is_unannounced = true;
}

void tracee_announce_if_new(struct tracer *tracer, struct tracee *tracee)
{
    if (!tracee->is_unannounced && has_called_exec_since_announced(tracee))
        retract_announcement(tracer, tracee);
    if (!tracee->is_unannounced)
        return;
    tracee->is_unannounced = false;
    tracee_announce(tracer, tracee, tracee->pid);
}

void tracee_announce_labels(struct tracer *tracer, const struct tracee *tracee, const string_vec *labels)
{
    vec_each(label, labels)
        tracee_emit(
            tracer, tracee,
            (struct event){.type = EVENT_LABEL, .note.text = catalog_add_text(tracer->catalog, *label)});
}

void tracee_announce_thread_name(struct tracer *tracer, const struct tracee *tracee, uint32_t tid,
                                 const char *name)
{
    char text[HW_NAME_SIZE];
    snprintf(text, sizeof(text), "%.*s", HW_NAME_SIZE - 1, name);
    if (strcmp(text, tracee->name) != 0)
        emit(&tracer->emitter, (struct event){.type = EVENT_THREAD_NAME,
                                              .pid = tracee->pid,
                                              .tid = tid,
                                              .note.text = catalog_add_text(tracer->catalog, text)});
}

void tracee_announce_thread_names(struct tracer *tracer, const struct tracee *tracee)
{
    u32_vec tids = process_thread_ids(tracee->pid);
    struct process_status status;
    vec_each(tid, &tids)
        if (process_read_status(*tid, &status))
            tracee_announce_thread_name(tracer, tracee, *tid, status.name);
    vec_free(&tids);
}
