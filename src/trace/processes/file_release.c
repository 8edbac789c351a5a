#include "trace/processes/file_release.h"

#include <sys/stat.h>

#include "base/mounts.h"

/* A release is due after this time, or after so many new files. */
#define RELEASE_INTERVAL (2 * SECOND)
#define NEW_FILES_PER_RELEASE 16
/* Idle files are limited to this count, and to this fraction of all descriptors. */
#define IDLE_FILES_KEPT 48
#define DESCRIPTORS_FOR_EACH_IDLE_FILE 8
/* A program is probed before its exec, and is in no process until after. */
#define TIME_TO_START SECOND
/* For a file whose file system may be unmounted where we do not notice, as in a container. */
#define IDLE_LIMIT_IF_UNMOUNTABLE (2 * SECOND)
/* After a change to the mounts. It covers exits that are still in the ring, and TIME_TO_START. */
#define EAGER_PERIOD (2 * SECOND)

/* The times are the session's. */
struct file_release {
    int mount_watch;
    uint64_t next_at;
    uint64_t eager_until; /* until then, files that may be unmounted go as soon as they are idle */
    size_t files_left;    /* after the last release */
};

static struct file_release *state_of(const struct tracer *tracer)
{
    return tracer->states[ACTIVITY_FILE_RELEASE];
}

static int latest_first(const void *a, const void *b)
{
    const struct module_file *first = *(struct module_file *const *)a;
    const struct module_file *second = *(struct module_file *const *)b;
    return COMPARE(second->last_used, first->last_used);
}

static bool is_deleted(const struct module_file *file)
{
    struct stat status;
    return file->binary && !fstat(file->binary->file->fd, &status) && status.st_nlink == 0;
}

/* Stamps each file that is in use with `now`, and adds the root directories that are in use to `roots`. */
static void mark_in_use(struct tracer *tracer, uint64_t now, struct map *roots)
{
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        vec_each(module, &tracee->examined.image.parts)
            module->file->last_used = now;
        vec_each(module, &tracee->examined.image.unloaded)
            module->file->last_used = now;
        if (tracee->root_plus_one)
            map_put(roots, (uint64_t)tracee->root_plus_one)->value = true;
    }
    vec_each(file, &tracer->modules.unprobed)
        (*file)->last_used = now;
}

static bool has_unmountable_files(const struct modules *modules)
{
    vec_each(file, &modules->all)
        if ((*file)->may_be_unmounted)
            return true;
    return false;
}

static bool is_eager(const struct tracer *tracer)
{
    return tracer_now(tracer) < state_of(tracer)->eager_until;
}

static bool is_release_due(const struct tracer *tracer)
{
    const struct file_release *release = state_of(tracer);
    bool has_many_new_files = tracer->modules.all.count >= release->files_left + NEW_FILES_PER_RELEASE;
    return tracer_now(tracer) >= release->next_at || is_eager(tracer) || has_many_new_files;
}

static bool is_needed(const struct module_file *file, uint64_t now)
{
    bool is_in_use = file->last_used == now;
    bool may_start = file->is_probed && (file->is_expected || now - file->last_used < TIME_TO_START);
    return is_in_use || may_start;
}

static bool may_keep_idle(const struct tracer *tracer, const struct module_file *file, uint64_t now)
{
    if (is_deleted(file))
        return false;
    if (!file->may_be_unmounted)
        return true;
    return !is_eager(tracer) && now - file->last_used < IDLE_LIMIT_IF_UNMOUNTABLE;
}

/* Sets `is_unwanted` on each idle file, except for those few that were used last. */
static void mark_unwanted(struct tracer *tracer, uint64_t now)
{
    size_t room = MIN(IDLE_FILES_KEPT, descriptor_limit() / DESCRIPTORS_FOR_EACH_IDLE_FILE);
    vec_sort(&tracer->modules.all, latest_first);
    vec_each(entry, &tracer->modules.all) {
        struct module_file *file = *entry;
        if (is_needed(file, now))
            continue;
        file->is_unwanted = !room || !may_keep_idle(tracer, file, now);
        if (!file->is_unwanted)
            room--;
    }
}

static void release_if_due(struct tracer *tracer)
{
    struct file_release *release = state_of(tracer);
    if (mounts_have_changed(release->mount_watch) && has_unmountable_files(&tracer->modules))
        release->eager_until = tracer_now(tracer) + EAGER_PERIOD;
    if (!is_release_due(tracer))
        return;
    uint64_t now = clock_now();
    struct map roots = {0};
    mark_in_use(tracer, now, &roots);
    mark_unwanted(tracer, now);
    if (tracer->probes)
        probes_drop_unwanted(tracer->probes);
    modules_release_unwanted(&tracer->modules, &roots);
    map_free(&roots);
    release->files_left = tracer->modules.all.count;
    release->next_at = tracer_now(tracer) + RELEASE_INTERVAL;
}

/* A program can load files faster than the ticks come. Its thread has been resumed by now. */
static void handle_load(struct tracer *tracer, struct tracee *tracee, const struct hw_record *record,
                        size_t size)
{
    (void)tracee, (void)record, (void)size;
    release_if_due(tracer);
}

static void close_watch(struct tracer *tracer)
{
    file_close(state_of(tracer)->mount_watch);
}

static const struct activity file_release_activity = {
    .id = ACTIVITY_FILE_RELEASE,
    .state_size = sizeof(struct file_release),
    .tick = release_if_due,
    .close = close_watch,
    .on_record = {[HW_LOADER] = handle_load},
};

void file_release_add(struct tracer *tracer)
{
    struct file_release *release = tracer_add_activity(tracer, &file_release_activity);
    release->mount_watch = mounts_watch();
}
