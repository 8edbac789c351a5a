#include "trace/sentinel/deaths.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "arch/processor.h"
#include "examine/introductions.h"
#include "examine/source_files.h"
#include "target/labels.h"
#include "target/processes.h"
#include "trace/memory/resident.h"
#include "trace/processes/announce.h"
#include "trace/processes/crashes.h"
#include "trace/sentinel/growth.h"

/* abort() raises its signal again after a handler, and in a container's first process. */
#define TIME_TO_ABORT (2 * SECOND)

/* Only a sighting has the version 1 cgroups. */
static void read_labels(struct tracee *tracee, const struct hw_process_context *about)
{
    char *cgroups = sent_path(about->cgroup, MIN(about->cgroup_size, sizeof(about->cgroup)));
    string_vec labels =
        labels_parse(cgroups, about->environment, MIN(about->environment_size, sizeof(about->environment)));
    vec_each(label, &tracee->sighted.labels) {
        char *name = must_format("%.*s", (int)strcspn(*label, "="), *label);
        if (!*labels_find(&labels, name))
            vec_push(&labels, must_copy(*label));
        free(name);
    }
    string_vec_free(&tracee->sighted.labels);
    tracee->sighted.labels = labels;
    free(cgroups);
}

/* A short-lived process was never sighted, but most likely has its parent's. */
static void find_root(struct tracer *tracer, struct tracee *tracee, uint32_t parent_pid)
{
    const struct tracee *parent = tracee_find(tracer, parent_pid);
    int root = modules_keep_root(&tracer->modules, process_open_root(tracee->pid), tracee->pid);
    if (root < 0 && !tracee->sighted.root)
        root = modules_keep_root(&tracer->modules, process_open_root(parent_pid), parent_pid);
    if (root >= 0 || !tracee->sighted.root)
        tracee->sighted.root = root >= 0 ? root + 1 : parent ? parent->sighted.root : 0;
}

static void begin_death(struct tracer *tracer, struct tracee *tracee, const struct hw_process_context *about)
{
    find_root(tracer, tracee, about->parent);
    tracee->sighted.surroundings = must_resize(tracee->sighted.surroundings, sizeof(*about));
    *tracee->sighted.surroundings = *about;
    tracee->examined.image.parts.count = tracee->examined.image.version = 0;
    read_labels(tracee, about);
    snprintf(tracee->name, sizeof(tracee->name), "%.*s", (int)sizeof(tracee->name) - 1, about->name);
    emit(&tracer->emitter, (struct event){.type = EVENT_DETACH, .pid = tracee->pid, .tid = tracee->pid});
    emit_process(&tracer->emitter, tracee->pid, tracee->name, about->parent);
    struct dead_process dead = {.pid = tracee->pid,
                                .parent = about->parent,
                                .name = tracee->name,
                                .root = modules_identify_root(&tracer->modules, tracee->sighted.root - 1),
                                .started_at = about->start_time};
    source_files_note_death(tracer->catalog, &dead);
    tracee_emit_labels(tracer, tracee, &tracee->sighted.labels);
}

/* Another container of the same image may have shown it. */
static struct module_file *find_open_file(const struct modules *modules, const char *path,
                                          const struct hw_code_area *area)
{
    vec_each(file, &modules->all)
        if ((*file)->status.st_ino == area->inode && (uint64_t)(*file)->status.st_size == area->file_size &&
            !strcmp((*file)->path, path))
            return *file;
    return NULL;
}

/* Where its root is gone, it may have had ours. */
static struct module_file *find_on_host(struct modules *modules, const char *path,
                                        const struct hw_code_area *area)
{
    struct module_file *file = modules_of_path(
        modules, modules_keep_root(modules, process_open_root((uint32_t)getpid()), 0), path, area->file_size);
    return file && file->status.st_ino == area->inode ? file : NULL;
}

static void add_code_area(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record)
{
    const struct hw_code_area *area = record_code_area(record);
    char *path = sent_path(area->path, MIN(record->code_area.path_size, sizeof(area->path)));
    struct module_file *file =
        modules_of_path(&tracer->modules, tracee->sighted.root - 1, path, area->file_size);
    struct loaded_module module;
    file = file ? file : find_open_file(&tracer->modules, path, area);
    file = file ? file : find_on_host(&tracer->modules, path, area);
    free(path);
    tracee->sighted.program = area->program ? area->program : tracee->sighted.program;
    if (!loaded_module_place(&module, file, area->inode, record->code_area.start, area->offset))
        return;
    loaded_vec parts = {0};
    loaded_append_parts(&parts, &module);
    vec_each(part, &parts) {
        size_t below = vec_count_up_to(&tracee->examined.image.parts, start, part->end - 1);
        if (below && tracee->examined.image.parts.items[below - 1].end > part->start)
            continue;
        vec_insert(&tracee->examined.image.parts, below, *part);
        tracee->examined.image.version = 0;
        struct event event = loaded_module_event(part, record->tid, 0);
        event.pid = tracee->pid;
        emit(&tracer->emitter, event);
    }
    vec_free(&parts);
}

static void end_with_crash(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                           size_t size)
{
    const struct sentinel_hooks *hooks = &tracer->options.sentinel;
    hooks->dying(hooks->context,
                 &(struct dying_program){tracee->sighted.program, tracee->sighted.surroundings,
                                         &tracee->examined.image});
    if (!tracee->examined.image.parts.count)
        emit_blind_spot(&tracer->emitter, "the files of %s were gone with it, so its crash has no names",
                        tracee->name);
    handle_crash(tracer, tracee, record, size);
    tracee->sighted.aborted_at = record->crash.signal == SIGABRT ? record->time : 0;
}

void sentinel_handle_death(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                           size_t size)
{
    struct sighting *sighted = &tracee->sighted;
    if (record->type == HW_PROCESS_CONTEXT) {
        if (record->crash.signal != SIGABRT || !sighted->aborted_at ||
            record->time - sighted->aborted_at > TIME_TO_ABORT)
            begin_death(tracer, tracee, record_process_context(record));
        return;
    }
    if (!sighted->surroundings)
        return;
    if (record->type == HW_CODE_AREA) {
        add_code_area(tracer, tracee, record);
        return;
    }
    if (record->type == HW_CRASH) {
        end_with_crash(tracer, tracee, record, size);
    } else {
        standing_growth_tell(tracer, tracee, record_kill(record)->anonymous * page_size());
        resident_report_kill(tracer, record);
    }
    /* It may survive an abort. */
    free(sighted->surroundings);
    sighted->surroundings = NULL;
    sighted->is_stranger = true;
    tracee->examined.image.parts.count = tracee->examined.image.version = tracee->grown.listed_epoch = 0;
}
