#include "trace/sentinel/deaths.h"

#include <unistd.h>

#include "examine/introductions.h"
#include "examine/sources/source_files.h"
#include "target/labels.h"
#include "target/processes.h"
#include "trace/memory/oom_kills.h"
#include "trace/probing/sent_code.h"
#include "trace/processes/announce.h"
#include "trace/processes/crashes.h"
#include "trace/sentinel/growth.h"
#include "trace/sentinel/processes.h"

/* The state for each process. */
struct death {
    struct hw_process_context *context; /* NULL unless the records of a death are coming in */
    uint64_t program;                   /* its identity, as in struct hw_code_area */
};

static struct death *death_of(const struct tracee *tracee)
{
    return tracee->states[ACTIVITY_SENTINEL_DEATHS];
}

/* Those that were read while it lived fill the gaps, since BPF does not send the cgroups of version 1. */
static void update_labels(struct tracee *tracee, const struct hw_process_context *context)
{
    char *cgroup = sent_path(context->cgroup, MIN(context->cgroup_size, sizeof(context->cgroup)));
    size_t environment_size = MIN(context->environment_size, sizeof(context->environment));
    string_vec labels = labels_parse(cgroup, context->environment, environment_size);
    string_vec *earlier = sentinel_labels(tracee);
    vec_each(label, earlier) {
        char *name = must_format("%.*s", (int)strcspn(*label, "="), *label);
        bool is_missing = labels_find(&labels, name)[0] == '\0';
        if (is_missing)
            vec_push(&labels, must_copy(*label));
        free(name);
    }
    string_vec_free(earlier);
    *earlier = labels;
    free(cgroup);
}

/* Returns a descriptor that `modules` owns, or -1. */
static int keep_root_of(struct tracer *tracer, uint32_t pid)
{
    return modules_keep_root(&tracer->modules, process_open_root(pid), pid);
}

/* The best is its root as it is now, and then the one from while it lived. A short-lived process was never
 * listed, but most likely has its parent's. */
static void find_root(struct tracer *tracer, struct tracee *tracee, uint32_t parent_pid)
{
    int root = keep_root_of(tracer, tracee->pid);
    if (root < 0 && tracee->root_plus_one)
        return;
    if (root < 0)
        root = keep_root_of(tracer, parent_pid);
    const struct tracee *parent = tracee_find(tracer, parent_pid);
    if (root >= 0)
        tracee->root_plus_one = root + 1;
    else if (parent)
        tracee->root_plus_one = parent->root_plus_one;
}

static void clear_image(struct tracee *tracee)
{
    tracee->examined.image.parts.count = 0;
    tracee->examined.image.version = 0;
}

static void handle_context(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                           size_t size)
{
    (void)size;
    struct death *death = death_of(tracee);
    const struct hw_process_context *context = record_process_context(record);
    find_root(tracer, tracee, context->parent);
    death->context = must_resize(death->context, sizeof(*context));
    *death->context = *context;
    clear_image(tracee);
    update_labels(tracee, context);
    tracee_set_name(tracee, context->name);
    /* Whatever the model had of it is replaced. */
    tracee_emit(tracer, tracee, (struct event){.type = EVENT_DETACH});
    emit_process(&tracer->emitter, tracee->pid, tracee->name, context->parent);
    struct dead_process dead = {.pid = tracee->pid,
                                .parent = context->parent,
                                .name = tracee->name,
                                .root = modules_identify_root(&tracer->modules, tracee->root_plus_one - 1),
                                .started_at = context->start_time};
    source_files_note_death(tracer->catalog, &dead);
    tracee_announce_labels(tracer, tracee, sentinel_labels(tracee));
}

/* Another container of the same image may have had it. */
static struct module_file *find_open_file(const struct modules *modules, const char *path,
                                          const struct hw_code_area *area)
{
    vec_each(entry, &modules->all) {
        struct module_file *file = *entry;
        bool has_same_status =
            file->status.st_ino == area->inode && (uint64_t)file->status.st_size == area->file_size;
        if (has_same_status && !strcmp(file->path, path))
            return file;
    }
    return NULL;
}

/* If its root directory is gone, it may have had ours. */
static struct module_file *find_on_host(struct modules *modules, const char *path,
                                        const struct hw_code_area *area)
{
    int our_root = modules_keep_root(modules, process_open_root((uint32_t)getpid()), 0);
    struct module_file *file = modules_of_path(modules, our_root, path, area->file_size);
    return file && file->status.st_ino == area->inode ? file : NULL;
}

/* Returns the file of an HW_CODE_AREA, or NULL. */
static struct module_file *find_file(struct tracer *tracer, const struct tracee *tracee,
                                     const struct hw_record *record)
{
    const struct hw_code_area *area = record_code_area(record);
    char *path = sent_area_path(record);
    struct module_file *file =
        modules_of_path(&tracer->modules, tracee->root_plus_one - 1, path, area->file_size);
    if (!file)
        file = find_open_file(&tracer->modules, path, area);
    if (!file)
        file = find_on_host(&tracer->modules, path, area);
    free(path);
    return file;
}

/* Keeps the parts sorted. Fails if it overlaps one, as when a file has several areas of code. */
static bool insert_part(struct image *image, const struct loaded_module *part)
{
    size_t starting_below_end = vec_count_up_to(&image->parts, start, part->end - 1);
    if (starting_below_end && image->parts.items[starting_below_end - 1].end > part->start)
        return false;
    vec_insert(&image->parts, starting_below_end, *part);
    image->version = 0;
    return true;
}

static void handle_code_area(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                             size_t size)
{
    (void)size;
    if (!death_of(tracee)->context)
        return;
    const struct hw_code_area *area = record_code_area(record);
    if (area->program)
        death_of(tracee)->program = area->program;
    struct loaded_module module;
    struct module_file *file = find_file(tracer, tracee, record);
    if (!loaded_module_place(&module, file, area->inode, record->code_area.start, area->offset))
        return;
    loaded_vec parts = {0};
    loaded_append_parts(&parts, &module);
    vec_each(part, &parts) {
        if (!insert_part(&tracee->examined.image, part))
            continue;
        struct event event = loaded_module_event(part, record->tid, 0);
        event.pid = tracee->pid;
        emit(&tracer->emitter, event);
    }
    vec_free(&parts);
}

/* The process may survive an abort, and is then as new to us. */
static void finish_death(struct tracee *tracee)
{
    struct death *death = death_of(tracee);
    free(death->context);
    death->context = NULL;
    tracee->is_unannounced = true;
    clear_image(tracee);
    sentinel_growth_note_cleared_image(tracee);
}

static void handle_crash(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                         size_t size)
{
    const struct sentinel_hooks *hooks = tracer->states[ACTIVITY_SENTINEL_DEATHS];
    struct death *death = death_of(tracee);
    if (!death->context)
        return;
    hooks->dying(hooks->context,
                 &(struct dying_program){death->program, death->context, &tracee->examined.image});
    if (!tracee->examined.image.parts.count)
        emit_blind_spot(&tracer->emitter, "the files of %s were gone with it, so its crash has no names",
                        tracee->name);
    crash_report_from_record(tracer, tracee, record, size);
    finish_death(tracee);
}

static void handle_kill(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        size_t size)
{
    if (!death_of(tracee)->context)
        return;
    sentinel_growth_emit(tracer, tracee, record_kill(record)->anonymous * page_size(),
                         death_of(tracee)->context->start_time);
    oom_kills_report(tracer, tracee, record, size);
    finish_death(tracee);
}

static void forget_program(struct tracee *tracee)
{
    free(death_of(tracee)->context);
}

static const struct activity sentinel_deaths_activity = {
    .id = ACTIVITY_SENTINEL_DEATHS,
    .state_size = sizeof(struct sentinel_hooks),
    .process_state_size = sizeof(struct death),
    .on_record = {[HW_PROCESS_CONTEXT] = handle_context,
                  [HW_CODE_AREA] = handle_code_area,
                  [HW_CRASH] = handle_crash,
                  [HW_OUT_OF_MEMORY] = handle_kill},
    .forget_program = forget_program,
};

void sentinel_deaths_add(struct tracer *tracer, struct sentinel_hooks hooks)
{
    struct sentinel_hooks *state = tracer_add_activity(tracer, &sentinel_deaths_activity);
    *state = hooks;
}
