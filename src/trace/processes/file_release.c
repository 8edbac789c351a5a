#include "trace/processes/file_release.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "base/mounts.h"

#define RELEASE_INTERVAL (2 * SECOND)
#define NEW_FILES_A_RELEASE 16
#define IDLE_FILES_KEPT 48
/* A program is probed before its exec, and is in no process until after. */
#define TIME_TO_START SECOND
/* For a file whose file system may be unmounted where we do not notice, as in a container. */
#define IDLE_LIMIT_IF_UNMOUNTABLE (2 * SECOND)
/* After a change to the mounts. It covers exits that are still in the ring, and TIME_TO_START. */
#define EAGER_PERIOD (2 * SECOND)

static int latest_first(const void *a, const void *b)
{
    return COMPARE((*(struct module_file *const *)b)->last_used,
                   (*(struct module_file *const *)a)->last_used);
}

static bool is_deleted(const struct module_file *file)
{
    struct stat status;
    return file->binary && !fstat(file->binary->file->fd, &status) && !status.st_nlink;
}

static void mark_in_use(struct tracer *tracer, uint64_t now, struct map *roots)
{
    map_each(entry, &tracer->tracees) {
        struct tracee *tracee = entry->pointer;
        vec_each(module, &tracee->examined.image.parts)
            module->file->last_used = now;
        vec_each(module, &tracee->examined.image.unloaded)
            module->file->last_used = now;
        if (tracee->sighted.root)
            map_put(roots, (uint64_t)tracee->sighted.root)->value = true;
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

static bool is_release_due(struct tracer *tracer)
{
    struct file_release *release = &tracer->release;
    uint64_t time = tracer->emitter.time;
    if (mounts_have_changed(release->mount_watch) && has_unmountable_files(&tracer->modules))
        release->eager_until = time + EAGER_PERIOD;
    return time >= release->next_at || time < release->eager_until ||
           tracer->modules.all.count >= release->files_left + NEW_FILES_A_RELEASE;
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
    bool is_eager = tracer->emitter.time < tracer->release.eager_until;
    return !is_eager && now - file->last_used < IDLE_LIMIT_IF_UNMOUNTABLE;
}

void tracer_release_files(struct tracer *tracer)
{
    if (!is_release_due(tracer))
        return;
    struct modules *modules = &tracer->modules;
    uint64_t now = clock_now();
    size_t room = MIN(IDLE_FILES_KEPT, descriptor_limit() / 8);
    struct map roots = {0};
    mark_in_use(tracer, now, &roots);
    vec_sort(&modules->all, latest_first);
    vec_each(entry, &modules->all) {
        struct module_file *file = *entry;
        if (is_needed(file, now))
            continue;
        file->is_unwanted = !room || !may_keep_idle(tracer, file, now);
        if (!file->is_unwanted)
            room--;
    }
    if (tracer->probes)
        probes_drop_unwanted(tracer->probes);
    modules_release_unwanted(modules, &roots);
    map_free(&roots);
    tracer->release.files_left = modules->all.count;
    tracer->release.next_at = tracer->emitter.time + RELEASE_INTERVAL;
}
